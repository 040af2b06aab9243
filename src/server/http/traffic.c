#include "server/http/traffic.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} address;

static void name_end(const address *end, __be16 *port, __be32 host[4])
{
    if (end->any.sa_family == AF_INET) {
        *port = end->v4.sin_port;
        host[0] = end->v4.sin_addr.s_addr;
    } else {
        *port = end->v6.sin6_port;
        memcpy(host, &end->v6.sin6_addr, sizeof end->v6.sin6_addr);
    }
}

/* TCP reports a reader's progress only in steps of 64 KiB or more. Of a client on this host the
 * kernel knows it to the byte, as `ss` shows. For any other this is 0. */
static uint32_t unread_by_client(int fd)
{
    address server = {0}, client = {0};
    if (getsockname(fd, &server.any, &(socklen_t){sizeof server}) != 0 ||
        getpeername(fd, &client.any, &(socklen_t){sizeof client}) != 0)
        return 0;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 socket;
    } question = {
        {.nlmsg_len = sizeof question,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = (uint8_t)client.any.sa_family,
         .sdiag_protocol = IPPROTO_TCP,
         .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    struct inet_diag_sockid *id = &question.socket.id;
    name_end(&client, &id->idiag_sport, id->idiag_src);
    name_end(&server, &id->idiag_dport, id->idiag_dst);

    struct {
        struct nlmsghdr header;
        struct inet_diag_msg socket;
    } answer;
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0)
        return 0;
    bool found = send(kernel, &question, sizeof question, 0) == sizeof question &&
                 recv(kernel, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                 answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                 answer.socket.id.idiag_dport == id->idiag_dport;
    close(kernel);
    return found ? answer.socket.idiag_rqueue : 0;
}

uint64_t dn_socket_traffic(int fd)
{
    struct tcp_info counts = {0};
    int unread = 0; /* all that a Unix socket tells */
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &counts, &(socklen_t){sizeof counts}) != 0)
        return ioctl(fd, SIOCOUTQ, &unread) == 0 ? (uint64_t)unread : 0;
    return counts.tcpi_bytes_received + counts.tcpi_bytes_acked - unread_by_client(fd);
}
