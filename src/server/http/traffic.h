/* Tells a client that is slow from one that has stopped. */
#ifndef DUNLIN_SERVER_HTTP_TRAFFIC_H
#define DUNLIN_SERVER_HTTP_TRAFFIC_H

#include <stdint.h>

/* The bytes that the other end of a TCP socket has sent, and those that it is known to have read.
 * Our own writes would not show that: megabytes lie between them and the reader. */
uint64_t dn_socket_traffic(int fd);

#endif
