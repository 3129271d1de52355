package esdb

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"
)

func defaults() client.Configuration {
	return client.Configuration{
		NodePreference:      client.NodePreferenceLeader,
		MaxDiscoverAttempts: 1,
		GossipTimeout:       5,
		KeepAliveInterval:   10 * time.Second,
		KeepAliveTimeout:    10 * time.Second,
		DefaultDeadline:     new(10 * time.Second),
	}
}

// options maps each key of a connection string, in lower case, to its setter.
func (c *Config) options() map[string]func(string) error {
	// A string that is shared with other programs may hold these. A Log always
	// wants the leader, and its caller decides when to dial again.
	moot := func(string) error { return nil }
	return map[string]func(string) error{
		"tls":               negated(&c.client.DisableTLS),
		"tlsverifycert":     negated(&c.client.SkipCertificateVerification),
		"tlscafile":         path(&c.caFile),
		"usercertfile":      path(&c.client.UserCertFile),
		"userkeyfile":       path(&c.client.UserKeyFile),
		"defaultdeadline":   duration(c.client.DefaultDeadline),
		"keepaliveinterval": keepAlive(&c.client.KeepAliveInterval),
		"keepalivetimeout":  keepAlive(&c.client.KeepAliveTimeout),
		"gossiptimeout":     seconds(&c.client.GossipTimeout),

		"nodepreference": moot, "maxdiscoverattempts": moot, "discoveryinterval": moot,
		"connectionname": moot, "throwonappendfailure": moot,
	}
}

func (c *Config) setOptions(query string) error {
	options, seen := c.options(), map[string]bool{}
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		key, value, ok := strings.Cut(pair, "=")
		name := strings.ToLower(strings.TrimSpace(key))
		switch {
		case !ok:
			return errors.New("the settings of the connection string must be like ?key=value&key=value")
		case options[name] == nil:
			return fmt.Errorf("the connection string has the unknown setting %q; known are %s",
				key, strings.Join(slices.Sorted(maps.Keys(options)), ", "))
		case seen[name]:
			return fmt.Errorf("the connection string sets %s twice", key)
		}
		seen[name] = true
		if err := options[name](unescape(strings.TrimSpace(value))); err != nil {
			return fmt.Errorf("%s in the connection string %w", key, err)
		}
	}
	if c.client.DisableTLS && c.caFile+c.client.UserCertFile != "" {
		return errors.New("the connection string names a certificate, which tls=false would leave unused: remove one or the other")
	}
	if c.client.KeepAliveTimeout < 0 {
		c.client.KeepAliveInterval = -1
	}
	return c.loadCertificates()
}

// loadCertificates runs at every Dial too, since certificates get renewed.
func (c *Config) loadCertificates() error {
	if c.client.UserCertFile+c.client.UserKeyFile != "" {
		if _, err := tls.LoadX509KeyPair(c.client.UserCertFile, c.client.UserKeyFile); err != nil {
			return fmt.Errorf("userCertFile and userKeyFile must name a certificate and its key: %w", withoutPath(err))
		}
	}
	if c.caFile == "" {
		return nil
	}
	pem, err := os.ReadFile(c.caFile)
	if err != nil {
		return fmt.Errorf("tlsCaFile cannot be read: %w", withoutPath(err))
	}
	c.client.RootCAs = x509.NewCertPool()
	if !c.client.RootCAs.AppendCertsFromPEM([]byte(strings.TrimPrefix(string(pem), "\ufeff"))) {
		return errors.New("tlsCaFile holds no certificate in PEM format, which begins with -----BEGIN CERTIFICATE-----")
	}
	return nil
}

func withoutPath(err error) error {
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		return failure.Err
	}
	return err
}

func path(target *string) func(string) error {
	return func(value string) error {
		if *target = value; value == "" {
			return errors.New("must name a file")
		}
		return nil
	}
}

func negated(target *bool) func(string) error {
	return func(value string) error {
		on, err := strconv.ParseBool(strings.ToLower(value))
		if *target = !on; err != nil {
			return errors.New("must be true or false")
		}
		return nil
	}
}

func duration(target *time.Duration) func(string) error {
	return func(value string) (err error) {
		if _, err := strconv.Atoi(value); err == nil {
			value += "ms"
		}
		if *target, err = time.ParseDuration(value); err != nil || *target <= 0 {
			return errors.New("must be a time above zero, such as 5000 (milliseconds) or 5s")
		}
		return nil
	}
}

func keepAlive(target *time.Duration) func(string) error {
	return func(value string) error {
		if value == "-1" {
			*target = -1
			return nil
		}
		return duration(target)(value)
	}
}

// seconds reads a bare number below 100 as the Go client does, and a larger one
// as the clients that count in milliseconds do.
func seconds(target *int) func(string) error {
	return func(value string) error {
		if n, err := strconv.Atoi(value); err == nil && n < 100 {
			value += "s"
		}
		var d time.Duration
		err := duration(&d)(value)
		*target = max(1, int(d/time.Second))
		return err
	}
}
