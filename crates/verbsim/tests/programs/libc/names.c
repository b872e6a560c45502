/* Asks for the node's name, address and interface in every way, and prints the address. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netdb.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "check.h"

static char name[256];
static struct sockaddr_in own;

static int is_own(void *address)
{
	return ((struct sockaddr_in *)address)->sin_addr.s_addr == own.sin_addr.s_addr;
}

static void check_entry(struct hostent *entry)
{
	CHECK(entry && entry->h_length == 4 && !memcmp(entry->h_addr, &own.sin_addr, 4));
	CHECK(!entry->h_addr_list[1] && !entry->h_aliases[0]);
	SAME(entry->h_name, name);
}

static void host_names(void)
{
	struct addrinfo *info, hints = { .ai_flags = AI_CANONNAME | AI_ADDRCONFIG, .ai_family = AF_INET };
	struct hostent entry, *result;
	struct utsname system;
	char buffer[256], service[16];
	int error;

	FAILS(gethostname(buffer, 2), ENAMETOOLONG);
	CHECK(!gethostname(name, sizeof name) && !uname(&system));
	SAME(system.nodename, name);
	CHECK(!getaddrinfo(name, "4791", &hints, &info));
	own = *(struct sockaddr_in *)info->ai_addr;
	SAME(info->ai_canonname, name);
	freeaddrinfo(info);
	hints.ai_flags = AI_NUMERICHOST;
	CHECK(getaddrinfo(name, NULL, &hints, &info) == EAI_NONAME);

	CHECK(!getnameinfo((void *)&own, sizeof own, buffer, 256, service, 16, NI_NAMEREQD | NI_NUMERICSERV));
	SAME(buffer, name);
	SAME(service, "4791");
	CHECK(!getnameinfo((void *)&own, sizeof own, buffer, 256, NULL, 0, NI_NUMERICHOST));
	SAME(buffer, inet_ntoa(own.sin_addr));

	check_entry(gethostbyname(name));
	check_entry(gethostbyname2(name, AF_INET));
	check_entry(gethostbyaddr(&own.sin_addr, 4, AF_INET));
	CHECK(gethostbyname_r(name, &entry, buffer, 8, &result, &error) == ERANGE && !result);
	CHECK(!gethostbyname_r(name, &entry, buffer + 1, 255, &result, &error));
	check_entry(result);
	CHECK(!gethostbyaddr_r(&own.sin_addr, 4, AF_INET, &entry, buffer, 256, &result, &error));
	check_entry(result);
	SAME(gethostbyname("localhost")->h_name, "localhost");
}

static void interfaces(void)
{
	struct ifreq request = {}, all[64];
	struct ifconf list = { sizeof all, { .ifcu_req = all } };
	struct ifaddrs *first;
	int fd = socket(AF_INET, SOCK_DGRAM, 0), loopbacks = 0;
	char buffer[IF_NAMESIZE];

	CHECK(!getifaddrs(&first));
	struct sockaddr_ll link = *(struct sockaddr_ll *)first->ifa_addr;
	CHECK(link.sll_family == AF_PACKET && is_own(first->ifa_next->ifa_addr));
	CHECK(link.sll_halen == (link.sll_hatype == ARPHRD_ETHER ? 6 : 20));
	strcpy(request.ifr_name, first->ifa_name);
	for (struct ifaddrs *at = first; at; at = at->ifa_next)
		loopbacks += !strcmp(at->ifa_name, "lo");
	CHECK(loopbacks);
	freeifaddrs(first);

	CHECK(if_nametoindex(request.ifr_name) == link.sll_ifindex && if_nametoindex("lo") == 1);
	SAME(if_indextoname(link.sll_ifindex, buffer), request.ifr_name);
	struct if_nameindex *indexes = if_nameindex(), *last = indexes;
	while (last[1].if_index)
		last++;
	SAME(last->if_name, request.ifr_name);
	if_freenameindex(indexes);

	CHECK(!ioctl(fd, SIOCGIFADDR, &request) && is_own(&request.ifr_addr));
	CHECK(!ioctl(fd, SIOCGIFFLAGS, &request));
	CHECK((request.ifr_flags & (IFF_UP | IFF_RUNNING | IFF_LOOPBACK)) == (IFF_UP | IFF_RUNNING));
	CHECK(!ioctl(fd, SIOCGIFHWADDR, &request) && !memcmp(request.ifr_hwaddr.sa_data, link.sll_addr, 6));
	CHECK(!ioctl(fd, SIOCGIFINDEX, &request) && request.ifr_ifindex == link.sll_ifindex);
	CHECK(!ioctl(fd, SIOCGIFCONF, &list) && is_own(&all[list.ifc_len / sizeof *all - 1].ifr_addr));
	strcpy(request.ifr_name, "nothing");
	FAILS(ioctl(fd, SIOCGIFMTU, &request), ENODEV);
	CHECK(!bind(fd, (void *)&own, sizeof own));
}

int main(void)
{
	host_names();
	interfaces();
	printf("%s %s\n", name, inet_ntoa(own.sin_addr));
}
