package esdb

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/gossip"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// probeStream is asked about, never written.
const probeStream = "detecting_tension_probe"

const advertiseRemedy = "if that node is up, this host cannot reach the address that it advertises: " +
	"start the store's nodes with --advertise-host-to-client-as and --advertise-node-port-to-client-as"

// endpoint is one way to a node.
type endpoint struct {
	// address is what is connected to.
	address string
	// name is the host and port that the node's certificate must cover.
	name string
}

// dialer is what the connections of one Dial have in common.
type dialer struct {
	options   options
	transport credentials.TransportCredentials
	headers   metadata.MD
}

// Dial makes one attempt to connect to the leader. It is an [eventlog.Dialer].
// It tries all hosts at once, so one that hangs delays nothing.
func (c Config) Dial(ctx context.Context) (eventlog.Log, error) {
	log, err := c.dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", c, err)
	}
	return log, nil
}

func (c Config) dial(ctx context.Context) (*connection, error) {
	if len(c.hosts) == 0 {
		return nil, errors.New("no connection string was given")
	}
	headers, err := c.headers()
	if err != nil {
		return nil, err
	}
	transport, err := c.options.transportCredentials()
	if err != nil {
		return nil, err
	}
	d := dialer{options: c.options, transport: transport, headers: headers}
	return race(ctx, c.hosts, d.dialHost)
}

// headers go with every call.
func (c Config) headers() (metadata.MD, error) {
	password, err := c.currentPassword()
	switch {
	case err != nil:
		return nil, err
	case c.user != "" && password == "":
		return nil, eventlog.Problemf("give it in the connection string or in a file", "%w: the user has no password", eventlog.ErrCredentials)
	case c.user == "" && password != "":
		return nil, eventlog.Problemf("write the user's name and @ before the host", "%w: there is a password but no user", eventlog.ErrCredentials)
	}
	headers := metadata.Pairs("requires-leader", "true")
	if c.user != "" {
		headers.Set("authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(c.user+":"+password)))
	}
	return headers, nil
}

// race returns the first connection that is made, or else the most telling failure.
func race(ctx context.Context, candidates []string, attempt func(context.Context, string) (*connection, error)) (*connection, error) {
	ctx, stopOthers := context.WithCancel(ctx)
	defer stopOthers()
	failures := make([]error, len(candidates))
	finished := make(chan *connection)
	for i, candidate := range candidates {
		go func() {
			log, err := attempt(ctx, candidate)
			failures[i] = err
			if errors.Is(err, eventlog.ErrCredentials) {
				stopOthers() // All nodes of a cluster have the same accounts.
			}
			finished <- log
		}()
	}
	var winner *connection
	for range candidates {
		log := <-finished
		switch {
		case log == nil:
		case winner == nil:
			winner = log
			stopOthers()
		default:
			_ = log.Close()
		}
	}
	if winner != nil {
		return winner, nil
	}
	return nil, slices.MaxFunc(failures, func(a, b error) int { return weight(a) - weight(b) })
}

// weight says how much a failure tells. A host that is down says less about
// the cluster than one that has answered. The end of the context must be reported.
func weight(failure error) int {
	_, namesLeader := errors.AsType[notLeaderError](failure)
	switch {
	case errors.Is(failure, eventlog.ErrCredentials):
		return 4
	case errors.Is(failure, context.Canceled), errors.Is(failure, context.DeadlineExceeded):
		return 3
	case !errors.Is(failure, eventlog.ErrUnavailable):
		return 2
	case namesLeader:
		return 1
	}
	return 0
}

// dialHost finds the leader by way of one host. With +discover, each of the host's addresses is a node.
func (d dialer) dialHost(ctx context.Context, host string) (*connection, error) {
	addresses := []string{host}
	if d.options.discover {
		addresses = resolve(ctx, host)
	}
	return race(ctx, addresses, func(ctx context.Context, address string) (*connection, error) {
		return d.dialLeader(ctx, endpoint{address: address, name: host})
	})
}

// resolve leaves a name that it cannot look up to gRPC, which may have a proxy to ask.
func resolve(ctx context.Context, host string) []string {
	name, port, _ := net.SplitHostPort(host)
	addresses, err := net.DefaultResolver.LookupHost(ctx, name)
	if err != nil {
		return []string{host}
	}
	for i, address := range addresses {
		addresses[i] = net.JoinHostPort(address, port)
	}
	return addresses
}

// dialLeader stays with the node if it leads, whatever address it advertises:
// behind a port mapping, that is one which cannot be reached.
func (d dialer) dialLeader(ctx context.Context, node endpoint) (*connection, error) {
	log, err := d.dialNode(ctx, node, (*connection).checkLeader)
	leader, isFollower := errors.AsType[notLeaderError](err)
	if !isFollower {
		return log, err
	}
	log, err = d.dialNode(ctx, endpoint{address: string(leader), name: string(leader)}, (*connection).checkNamedLeader)
	if err == nil {
		return log, nil
	}
	if unreachable, ok := errors.AsType[unreachableError](err); ok {
		return nil, eventlog.Problemf(advertiseRemedy, "%s says that %w: %w", node.name, leader, unreachable)
	}
	return nil, fmt.Errorf("%w: %w", leader, err)
}

func (d dialer) dialNode(ctx context.Context, node endpoint, check func(*connection, context.Context) error) (*connection, error) {
	log, err := d.connect(ctx, node)
	if err != nil {
		return nil, err
	}
	err = check(log, ctx)
	if err == nil {
		return log, nil
	}
	_ = log.Close()
	if errors.Is(err, eventlog.ErrTimeout) {
		return nil, eventlog.Problemf(hangRemedy, "%w: %s accepted the connection, but answers no call", eventlog.ErrUnavailable, node.name)
	}
	return nil, err
}

// checkLeader fails with a [notLeaderError] if the node knows of another that leads.
func (c *connection) checkLeader(ctx context.Context) error {
	err := c.probe(ctx)
	if errors.Is(err, eventlog.ErrDenied) {
		// A node checks rights first, so this one has not said whether it leads.
		return c.askGossip(ctx)
	}
	return err
}

// checkNamedLeader is checkLeader for a node that another has named as the leader.
func (c *connection) checkNamedLeader(ctx context.Context) error {
	err := c.probe(ctx)
	if errors.Is(err, eventlog.ErrDenied) {
		return nil
	}
	return err
}

// probe tests credentials and leadership. It tries an append first, because a
// node that is elected but has not yet indexed its log answers reads from an old
// state, and refuses only appends.
func (c *connection) probe(ctx context.Context) error {
	_, err := c.next(ctx, probeStream)
	if errors.Is(err, eventlog.ErrDenied) {
		_, _, err = eventlog.First(c.read(ctx, readStreamRequest(probeStream, eventlog.Range{Limit: 1})))
	}
	if errors.Is(err, eventlog.ErrTombstoned) {
		return nil
	}
	return err
}

// askGossip fails with the leader's address, if the node is one of several.
func (c *connection) askGossip(ctx context.Context) error {
	var cluster *gossip.ClusterInfo
	err := c.call(ctx, func(ctx context.Context) error {
		var err error
		cluster, err = gossip.NewGossipClient(c.grpc).Read(ctx, &shared.Empty{})
		return err
	})
	if err != nil && !errors.Is(err, eventlog.ErrDenied) {
		return err
	}
	if len(cluster.GetMembers()) <= 1 {
		return nil
	}
	for _, member := range cluster.GetMembers() {
		if member.GetIsAlive() && member.GetState() == gossip.MemberInfo_Leader {
			leader := member.GetHttpEndPoint()
			return leaderAt(leader.GetAddress(), strconv.Itoa(int(leader.GetPort())))
		}
	}
	return fmt.Errorf("%w: the cluster has no leader", eventlog.ErrUnavailable)
}
