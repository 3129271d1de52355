package esdb

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"
	"google.golang.org/grpc/metadata"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// probeStream is asked about, never written.
const probeStream = "detecting_tension_probe"

// Dial makes one attempt to connect to the leader. It is an [eventlog.Dialer].
func (c Config) Dial(ctx context.Context) (eventlog.Log, error) {
	log, err := c.dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", c, err)
	}
	return log, nil
}

func (c Config) dial(ctx context.Context) (log *connection, err error) {
	if c.readPassword != nil {
		password, err := c.readPassword()
		if err != nil {
			return nil, err
		}
		c.password = &password
	}
	switch {
	case len(c.hosts) == 0:
		return nil, errors.New("no connection string was given")
	case c.user != "" && *c.password == "":
		return nil, eventlog.Problemf("give it in the connection string or in a file", "%w: the user has no password", eventlog.ErrCredentials)
	case c.user == "" && *c.password != "":
		return nil, eventlog.Problemf("write the user's name and @ before the host", "%w: there is a password but no user", eventlog.ErrCredentials)
	}
	if err := c.loadCertificates(); err != nil {
		return nil, err
	}
	for _, config := range c.candidates() {
		log, err = c.connect(ctx, config)
		if leader, ok := errors.AsType[notLeaderError](err); ok {
			if log, err = c.connect(ctx, c.direct(string(leader))); err != nil {
				err = fmt.Errorf("%s: %w", leader.Error(), err)
			}
		}
		if !errors.Is(err, eventlog.ErrUnavailable) {
			break
		}
	}
	return log, err
}

// candidates lists the ways in. A lone node is not asked for gossip, since
// behind a port mapping it gives an address that cannot be reached. Nor are IPv6
// literals, since the client garbles those in the answer.
func (c Config) candidates() (configs []client.Configuration) {
	literal := func(host *client.EndPoint) bool { return strings.HasPrefix(host.Host, "[") }
	if (c.client.DnsDiscover || len(c.hosts) > 1) && !slices.ContainsFunc(c.hosts, literal) {
		c.client.DnsDiscover, c.client.GossipSeeds = false, c.hosts
		return append(configs, c.client)
	}
	for _, host := range c.hosts {
		configs = append(configs, c.direct(host.String()))
	}
	return configs
}

func (c Config) direct(address string) client.Configuration {
	// Without a scheme, gRPC would take a host named "dns" or "unix" for one.
	c.client.DnsDiscover, c.client.Address = false, "passthrough:///"+address
	return c.client
}

// connect finishes discovery before the client has a second caller, who could hang on it.
func (c Config) connect(ctx context.Context, config client.Configuration) (*connection, error) {
	// The client's own option for requires-leader has no effect.
	headers := metadata.Pairs("requires-leader", "true")
	if c.user != "" {
		headers.Set("authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(c.user+":"+*c.password)))
	}
	log, err := newConnection(config, headers)
	if err != nil {
		return nil, err
	}
	probed := make(chan error)
	// Discovery ignores contexts, so this may outlive Dial by a gossipTimeout for each host.
	go func() {
		err := log.probe(ctx, *config.DefaultDeadline)
		if err != nil {
			_ = log.Close()
		}
		select {
		case probed <- err:
		case <-ctx.Done():
			_ = log.Close()
		}
	}()
	select {
	case err := <-probed:
		return log, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// probe tests credentials and leadership. A node that is elected but has not yet
// indexed its log answers reads from an old state, and refuses only appends.
func (c *connection) probe(ctx context.Context, patience time.Duration) error {
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := c.Next(bounded, probeStream)
	if errors.Is(err, eventlog.ErrDenied) {
		_, _, err = eventlog.Last(bounded, c, probeStream)
	}
	switch {
	case errors.Is(err, eventlog.ErrDenied), errors.Is(err, eventlog.ErrTombstoned):
		return nil
	case errors.Is(err, eventlog.ErrTimeout), errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return fmt.Errorf("%w: no answer within %s", eventlog.ErrUnavailable, patience)
	}
	return errors.Unwrap(err)
}
