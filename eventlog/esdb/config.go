// Package esdb is the log engine for EventStoreDB and KurrentDB. It runs on the
// official client, and keeps that client's and the server's traps from callers.
package esdb

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"
)

// Config is a connection string that has been understood. However it is
// printed or logged, it does not show the password.
type Config struct {
	shown string
	hosts []*client.EndPoint
	user  string
	// password is a pointer because fmt prints the fields of a Config that is
	// itself an unexported field, but follows no pointer there.
	password     *string
	readPassword func() (string, error)
	caFile       string
	// client never holds credentials: it would drop them without TLS.
	client client.Configuration
}

var (
	schemePattern = regexp.MustCompile(`^(?i)(?:esdb|kurrentdb|kurrent|kdb)(\+discover)?://`)
	hostPattern   = regexp.MustCompile(`^(\w[\w.-]*|\[[[:xdigit:].]*:[[:xdigit:]:.]+\])(?::(\d+))?$`)
	queryPattern  = regexp.MustCompile(`\?(\w+)=`)
)

// Parse reads esdb://user:password@host:port,host:port?key=value&key=value.
// The scheme may be kurrentdb, and may end in +discover. Credentials may be
// percent-encoded or left as they are. Any part of a malformed string may be
// the password, so errors quote no more than a setting's key.
func Parse(connectionString string) (Config, error) {
	text := strings.TrimSpace(connectionString)
	for _, quote := range []string{`"`, `'`} {
		if len(text) > 1 && strings.HasPrefix(text, quote) && strings.HasSuffix(text, quote) {
			text = strings.TrimSpace(text[1 : len(text)-1])
		}
	}
	scheme := schemePattern.FindStringSubmatch(text)
	if scheme == nil {
		return Config{}, errors.New("the connection string must begin with esdb:// or kurrentdb://, as in esdb://localhost:2113?tls=false")
	}
	c := Config{shown: scheme[0], password: new(""), client: defaults()}
	c.client.DnsDiscover = scheme[1] != ""
	text = text[len(scheme[0]):]

	if at := strings.LastIndex(text[:settingsStart(text)], "@"); at >= 0 {
		user, password, _ := strings.Cut(text[:at], ":")
		if user == "" {
			return Config{}, errors.New("the connection string has no user name before its @")
		}
		c.user, c.password, text = unescape(user), new(unescape(password)), text[at+1:]
		c.shown += url.User(c.user).String() + "@"
	}
	c.shown += text

	hosts, query, _ := strings.Cut(text, "?")
	if err := c.setHosts(strings.TrimSuffix(hosts, "/")); err != nil {
		return Config{}, err
	}
	if err := c.setOptions(query); err != nil {
		return Config{}, err
	}
	return c, nil
}

// settingsStart finds the first "?" that a known key follows. It tells an "@"
// in a file's name from the one that ends a password with a "?" in it.
func settingsStart(text string) int {
	known := new(Config).options()
	for _, match := range queryPattern.FindAllStringSubmatchIndex(text, -1) {
		if known[strings.ToLower(text[match[2]:match[3]])] != nil {
			return match[0]
		}
	}
	return len(text)
}

// unescape takes text that is not valid percent-encoding as it stands.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func (c *Config) setHosts(hosts string) error {
	for i, host := range strings.Split(hosts, ",") {
		match := hostPattern.FindStringSubmatch(strings.TrimSpace(host))
		if match == nil {
			return fmt.Errorf("host %d of the connection string must be like name, name:2113 or [::1]:2113, with no path", i+1)
		}
		port, err := strconv.ParseUint(cmp.Or(match[2], "2113"), 10, 16)
		if err != nil || port == 0 {
			return fmt.Errorf("host %d of the connection string must have a port from 1 to 65535", i+1)
		}
		c.hosts = append(c.hosts, &client.EndPoint{Host: match[1], Port: uint16(port)})
	}
	return nil
}

// WithPassword returns the configuration with another password for its user.
func (c Config) WithPassword(password string) Config {
	return c.WithPasswordFunc(func() (string, error) { return password, nil })
}

// WithPasswordFunc returns the configuration with a source of its user's
// password. The source is asked at each Dial, so that the password can be rotated.
func (c Config) WithPasswordFunc(read func() (string, error)) Config {
	c.readPassword = read
	return c
}

// User is the name to log in with, or empty.
func (c Config) User() string { return c.user }

// String gives the connection string without its password.
func (c Config) String() string { return c.shown }

// GoString is String, for %#v.
func (c Config) GoString() string { return strconv.Quote(c.shown) }

// LogValue is String, for log/slog.
func (c Config) LogValue() slog.Value { return slog.StringValue(c.shown) }
