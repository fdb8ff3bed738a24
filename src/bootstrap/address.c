/* Addresses: their properties, their text, and conversion to and from the system's form. */
#include "bootstrap/secret.h"
#include "bootstrap/socket.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

enum { LOCAL_NAME_SIZE = 48 };

static void local_name(const sw_address *address, char name[LOCAL_NAME_SIZE])
{
    int used = snprintf(name, LOCAL_NAME_SIZE, "@switchyard-");

    for (size_t i = 0; i < sizeof address->bytes; i++)
        used += snprintf(name + used, 3, "%02x", address->bytes[i]);
}

sw_sockaddr sw_sockaddr_of(const sw_address *address)
{
    sw_sockaddr out;

    memset(&out, 0, sizeof out);
    if (address->kind == SW_ADDRESS_IPV4) {
        out.v4 = (struct sockaddr_in){ AF_INET, htons(address->port) };
        memcpy(&out.v4.sin_addr, address->bytes, sizeof out.v4.sin_addr);
        out.size = sizeof out.v4;
    } else if (address->kind == SW_ADDRESS_IPV6) {
        out.v6 = (struct sockaddr_in6){ AF_INET6, htons(address->port),
                                        .sin6_scope_id = address->scope };
        memcpy(&out.v6.sin6_addr, address->bytes, sizeof out.v6.sin6_addr);
        out.size = sizeof out.v6;
    } else if (address->kind == SW_ADDRESS_LOCAL) {
        out.local.sun_family = AF_UNIX;
        local_name(address, out.local.sun_path);
        out.size = (socklen_t)(sizeof out.local.sun_family + strlen(out.local.sun_path));
        out.local.sun_path[0] = '\0'; /* abstract, so no file is left behind */
    }
    return out;
}

sw_address sw_address_of(const struct sockaddr *from)
{
    sw_address address = { SW_ADDRESS_NONE };
    sw_sockaddr in;

    if (from && from->sa_family == AF_INET) {
        memcpy(&in.v4, from, sizeof in.v4);
        address = (sw_address){ SW_ADDRESS_IPV4, ntohs(in.v4.sin_port) };
        memcpy(address.bytes, &in.v4.sin_addr, sizeof in.v4.sin_addr);
    } else if (from && from->sa_family == AF_INET6) {
        memcpy(&in.v6, from, sizeof in.v6);
        address = (sw_address){ SW_ADDRESS_IPV6, ntohs(in.v6.sin6_port), in.v6.sin6_scope_id };
        memcpy(address.bytes, &in.v6.sin6_addr, sizeof in.v6.sin6_addr);
    }
    return address;
}

sw_address_text sw_address_format(const sw_address *address)
{
    char ip[INET6_ADDRSTRLEN] = "", zone[IF_NAMESIZE + 1] = "", port[8] = "";
    bool six = address->kind == SW_ADDRESS_IPV6, brackets = six && address->port;
    sw_address_text out = { "no address" };

    if (address->kind == SW_ADDRESS_LOCAL)
        local_name(address, out.text);
    if (!six && address->kind != SW_ADDRESS_IPV4)
        return out;
    inet_ntop(six ? AF_INET6 : AF_INET, address->bytes, ip, sizeof ip);
    if (six && address->scope && if_indextoname(address->scope, zone + 1))
        zone[0] = '%';
    if (address->port)
        snprintf(port, sizeof port, ":%u", address->port);
    snprintf(out.text, sizeof out.text, "%s%s%s%s%s", brackets ? "[" : "", ip, zone,
             brackets ? "]" : "", port);
    return out;
}

sw_status sw_address_local(sw_address *address)
{
    *address = (sw_address){ SW_ADDRESS_LOCAL };
    return sw_random(address->bytes, sizeof address->bytes);
}

bool sw_address_is_private(const sw_address *address)
{
    if (address->kind == SW_ADDRESS_IPV6)
        return memcmp(address->bytes, &in6addr_loopback, sizeof address->bytes) == 0;
    return address->kind != SW_ADDRESS_IPV4 || address->bytes[0] == IN_LOOPBACKNET;
}

bool sw_address_is_link_local(const sw_address *address)
{
    const uint8_t *bytes = address->bytes;

    if (address->kind == SW_ADDRESS_IPV6)
        return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
    return address->kind == SW_ADDRESS_IPV4 && bytes[0] == 169 && bytes[1] == 254;
}
