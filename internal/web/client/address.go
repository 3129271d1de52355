package client

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// defaultPort goes with an address that has neither port nor scheme.
const defaultPort = "8080"

// errAddress does not quote the address, which may hold a password.
var errAddress = errors.New("write one HOST:PORT, or a URL that begins with http:// or https://")

// Parse reads a URL, or an address as the listen setting takes it. One that
// stands for every interface becomes the loopback.
func Parse(address string) (*url.URL, error) {
	ip, err := netip.ParseAddr(address)
	if err == nil && ip.Is6() {
		address = "[" + address + "]"
	}
	hasScheme := strings.Contains(address, "://")
	if !hasScheme {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || !isOneHTTPHost(base) {
		return nil, errAddress
	}

	host := base.Hostname()
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	port := base.Port()
	if port == "" && !hasScheme {
		port = defaultPort
	}
	base.Host = strings.TrimSuffix(net.JoinHostPort(host, port), ":")
	base.Path = strings.TrimSuffix(base.Path, "/status")
	return base, nil
}

func isOneHTTPHost(base *url.URL) bool {
	if base.Scheme != "http" && base.Scheme != "https" {
		return false
	}
	if base.Host == "" || strings.Contains(base.Host, ",") {
		return false
	}
	_, err := strconv.ParseUint(cmp.Or(base.Port(), defaultPort), 10, 16)
	return err == nil
}
