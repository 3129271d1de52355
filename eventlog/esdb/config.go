// Package esdb is the log engine for EventStoreDB and KurrentDB. It keeps the
// server's traps from its callers.
//
// It speaks through the official client's generated stubs, on a gRPC connection
// of its own. The client's hand-written layer cannot serve a long-lived process:
// it reconnects by itself, leaks a connection each time, panics when the server
// is down, and can neither filter a read nor append in batches.
package esdb

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

const defaultPort = "2113"

// Config is a connection string that has been understood. However it is
// printed or logged, it does not show the password.
type Config struct {
	shown string
	// hosts are of the form host:port.
	hosts []string
	user  string
	// password is a pointer because fmt prints the fields of a Config that is
	// itself an unexported field, but follows no pointer there.
	password *string
	// readPassword, if set, stands in for password.
	readPassword func() (string, error)
	options      options
}

var (
	schemePattern    = regexp.MustCompile(`^(?i)(?:esdb|kurrentdb|kurrent|kdb)(\+discover)?://`)
	hostPattern      = regexp.MustCompile(`^(?:([\pL\pN_][\pL\pM\pN_.-]*)|\[([[:xdigit:].]*:[[:xdigit:]:.]+)\])(?::(\d+))?$`)
	queryPattern     = regexp.MustCompile(`\?\s*([\w-]+)\s*=`)
	lineBreakPattern = regexp.MustCompile(`\s*[\r\n]\s*`)
)

// Parse reads esdb://user:password@host:port,host:port?key=value&key=value.
// The scheme may be kurrentdb, and may end in +discover. Credentials may be
// percent-encoded or left as they are. Any part of a malformed string may be
// the password, so errors quote no more than a setting's key.
func Parse(connectionString string) (Config, error) {
	text := tidy(connectionString)
	match := schemePattern.FindStringSubmatch(text)
	if match == nil {
		return Config{}, errors.New("the connection string must begin with esdb:// or kurrentdb://, as in esdb://localhost:2113?tls=false")
	}
	scheme := match[0]
	text = text[len(scheme):]
	config := Config{shown: scheme, options: defaultOptions()}.WithPassword("")
	config.options.discover = match[1] != ""

	at := strings.LastIndex(text[:queryStart(text)], "@")
	if at >= 0 {
		user, password, _ := strings.Cut(text[:at], ":")
		config.user = unescape(strings.TrimSpace(user))
		if config.user == "" {
			return Config{}, errors.New("the connection string has no user name before its @")
		}
		config = config.WithPassword(unescape(password))
		config.shown += url.User(config.user).String() + "@"
		text = text[at+1:]
	}

	hosts, query, hasQuery := strings.Cut(text, "?")
	var err error
	config.hosts, err = parseHosts(hosts)
	if err != nil {
		return Config{}, err
	}
	config.shown += hosts
	if hasQuery {
		understood, err := config.options.parse(query)
		if err != nil {
			return Config{}, err
		}
		config.shown += "?" + understood
	}
	if _, err := config.options.transportCredentials(); err != nil {
		return Config{}, err
	}
	return config, nil
}

// tidy removes what a shell or an editor may have left: quotes and line breaks.
func tidy(connectionString string) string {
	text := lineBreakPattern.ReplaceAllString(strings.TrimSpace(connectionString), "")
	for _, quote := range []string{`"`, `'`} {
		if len(text) > 1 && strings.HasPrefix(text, quote) && strings.HasSuffix(text, quote) {
			text = strings.TrimSpace(text[1 : len(text)-1])
		}
	}
	return text
}

// queryStart finds the first "?" that a known key follows. It tells an "@"
// in a file's name from the one that ends a password with a "?" in it.
func queryStart(text string) int {
	known := new(options).setters()
	for _, match := range queryPattern.FindAllStringSubmatchIndex(text, -1) {
		if known[foldKey(text[match[2]:match[3]])] != nil {
			return match[0]
		}
	}
	return len(text)
}

// unescape takes text that is not valid percent-encoding as it stands.
func unescape(text string) string {
	plain, err := url.PathUnescape(text)
	if err != nil {
		return text
	}
	return plain
}

func parseHosts(list string) ([]string, error) {
	var hosts []string
	for i, text := range strings.Split(strings.TrimRight(list, "/, "), ",") {
		host, err := parseHost(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("host %d of the connection string %w", i+1, err)
		}
		hosts = append(hosts, host)
	}
	return hosts, nil
}

func parseHost(text string) (string, error) {
	match := hostPattern.FindStringSubmatch(text)
	if match == nil {
		return "", errors.New("must be like name, name:2113 or [::1]:2113, with no path")
	}
	port, err := strconv.ParseUint(cmp.Or(match[3], defaultPort), 10, 16)
	if err != nil || port == 0 {
		return "", errors.New("must have a port from 1 to 65535")
	}
	name := match[1]
	// Names of containers have underscores, which a strict lookup refuses.
	ascii, err := idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false)).ToASCII(name)
	if err != nil {
		return "", errors.New("must be a name that DNS can hold")
	}
	return net.JoinHostPort(cmp.Or(ascii, match[2]), strconv.FormatUint(port, 10)), nil
}

// WithPassword returns the configuration with another password for its user.
func (c Config) WithPassword(password string) Config {
	c.password = &password
	c.readPassword = nil
	return c
}

// WithPasswordFunc returns the configuration with a source of its user's
// password. The source is asked at each Dial, so that the password can be rotated.
func (c Config) WithPasswordFunc(read func() (string, error)) Config {
	c.readPassword = read
	return c
}

func (c Config) currentPassword() (string, error) {
	if c.readPassword != nil {
		return c.readPassword()
	}
	return *c.password, nil
}

// User is the name to log in with, or empty.
func (c Config) User() string { return c.user }

// String gives the connection string without its password, and with a unit on
// any time that the official clients would read in different ways.
func (c Config) String() string { return c.shown }

// GoString is String, for %#v.
func (c Config) GoString() string { return strconv.Quote(c.shown) }

// LogValue is String, for log/slog.
func (c Config) LogValue() slog.Value { return slog.StringValue(c.shown) }
