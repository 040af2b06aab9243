#include "base/digest.h"

#include "base/file.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool finish(EVP_MD_CTX *hash, char *hex, size_t digits)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    if (!EVP_DigestFinal(hash, bytes, NULL))
        return false;
    for (size_t i = 0; i < digits / 2; i++)
        snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
    return true;
}

dunlin_status dn_digest_of(const char *text, size_t length, const char *salt, dn_digest *digest,
                           dunlin_error *error)
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool made = hash && EVP_DigestInit(hash, EVP_sha256()) &&
                EVP_DigestUpdate(hash, salt, strlen(salt) + 1) &&
                EVP_DigestUpdate(hash, text, length) &&
                finish(hash, digest->hex, DN_DIGEST_CHARACTERS);
    EVP_MD_CTX_free(hash);
    return made ? DUNLIN_OK : dn_fail_memory(error);
}

static dunlin_status hash_file(int fd, const char *path, bool as_git_object, EVP_MD_CTX *hash,
                               dunlin_error *error)
{
    char chunk[1 << 16];
    struct stat info;
    if (fstat(fd, &info) != 0)
        return dn_fail_errno(error, "read", path);
    if (as_git_object)
        EVP_DigestUpdate(hash, chunk,
                         snprintf(chunk, sizeof chunk, "blob %lld", (long long)info.st_size) + 1);
    for (off_t offset = 0;;) {
        ssize_t count = pread(fd, chunk, sizeof chunk, offset);
        if (count == 0)
            return DUNLIN_OK;
        if (count < 0 && errno != EINTR)
            return dn_fail_errno(error, "read", path);
        if (count > 0) {
            EVP_DigestUpdate(hash, chunk, (size_t)count);
            offset += count;
        }
    }
}

dunlin_status dn_checksum_of(int fd, const char *path, bool as_git_object, dn_checksum *checksum,
                             dunlin_error *error)
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    if (!hash)
        return dn_fail_memory(error);
    bool works = EVP_DigestInit(hash, as_git_object ? EVP_sha1() : EVP_sha256());
    dunlin_status status = works ? hash_file(fd, path, as_git_object, hash, error) : DUNLIN_OK;
    works = works && finish(hash, checksum->hex, as_git_object ? DN_SHA1_DIGITS : DN_SHA256_DIGITS);
    EVP_MD_CTX_free(hash);
    DN_TRY(status);
    return works ? DUNLIN_OK
                 : dn_fail(error, DUNLIN_ERROR_IO, "OpenSSL cannot make a checksum of %s", path);
}
