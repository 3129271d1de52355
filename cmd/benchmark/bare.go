package main

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"strings"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

const (
	// windowBytes is HTTP/2's flow control window, wide enough not to slow the read.
	windowBytes = 4 << 20
	// maxUnanswered is how many appends of a history are under way at once.
	maxUnanswered = 128
)

// bare speaks the store's gRPC with nothing in between. The client has neither a
// filtered read, which is the limit, nor pipelined appends, which write a long history in order.
type bare struct {
	conn *grpc.ClientConn
	// login is "user:password", or empty.
	login string
}

func dialBare(url string) (*bare, error) {
	config, err := client.ParseConnectionString(strings.Replace(url, "kurrentdb://", "esdb://", 1))
	if err != nil || config.Address == "" {
		return nil, errors.New("--store must name one node") // The client's own error holds the password.
	}
	b := &bare{}
	transport := insecure.NewCredentials()
	if !config.DisableTLS {
		transport = credentials.NewTLS(&tls.Config{RootCAs: config.RootCAs, InsecureSkipVerify: config.SkipCertificateVerification})
		if config.Username != "" {
			b.login = config.Username + ":" + config.Password
		}
	}
	b.conn, err = grpc.NewClient(config.Address, grpc.WithTransportCredentials(transport), grpc.WithInitialWindowSize(windowBytes), grpc.WithInitialConnWindowSize(windowBytes))
	return b, err
}

func (b *bare) signed(ctx context.Context) context.Context {
	if b.login == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(b.login)))
}

// read reads the first n events of $all in the streams, and does nothing with them.
func (b *bare) read(ctx context.Context, n int, prefixes ...string) error {
	// Left to end the read itself, the server would first search the rest of the log for one more event.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reading, err := streams.NewStreamsClient(b.conn).Read(b.signed(ctx), &streams.ReadReq{Options: &streams.ReadReq_Options{
		StreamOption: &streams.ReadReq_Options_All{All: &streams.ReadReq_Options_AllOptions{AllOption: &streams.ReadReq_Options_AllOptions_Start{Start: &shared.Empty{}}}},
		CountOption:  &streams.ReadReq_Options_Count{Count: uint64(n)},
		UuidOption:   &streams.ReadReq_Options_UUIDOption{Content: &streams.ReadReq_Options_UUIDOption_Structured{Structured: &shared.Empty{}}},
		FilterOption: &streams.ReadReq_Options_Filter{Filter: &streams.ReadReq_Options_FilterOptions{
			Filter: &streams.ReadReq_Options_FilterOptions_StreamIdentifier{StreamIdentifier: &streams.ReadReq_Options_FilterOptions_Expression{Prefix: prefixes}},
			Window: &streams.ReadReq_Options_FilterOptions_Max{Max: 2048},
		}},
	}})
	if err != nil {
		return err
	}
	for n > 0 {
		response, err := reading.Recv()
		if err != nil {
			return fmt.Errorf("the bare read is %d events short: %w", n, err)
		}
		if response.GetEvent() != nil {
			n--
		}
	}
	return nil
}

// write appends in order, without waiting for one answer before the next append.
func (b *bare) write(ctx context.Context, writes iter.Seq[write]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	appending, err := streams.NewStreamsClient(b.conn).BatchAppend(b.signed(ctx))
	if err != nil {
		return err
	}
	unanswered := make(chan struct{}, maxUnanswered)
	group.Go(func() error {
		defer close(unanswered)
		for w := range writes {
			select {
			case unanswered <- struct{}{}:
			case <-ctx.Done():
				return ctx.Err()
			}
			if err := appending.Send(batch(w)); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error {
		for range unanswered {
			response, err := appending.Recv()
			if err != nil {
				return err
			}
			if response.GetError() != nil {
				return fmt.Errorf("writing the history: %s", response.GetError().GetMessage())
			}
		}
		return nil
	})
	return group.Wait()
}

func batch(w write) *streams.BatchAppendReq {
	wire := func(id uuid.UUID) *shared.UUID {
		return &shared.UUID{Value: &shared.UUID_String_{String_: id.String()}}
	}
	request := &streams.BatchAppendReq{CorrelationId: wire(uuid.New()), IsFinal: true, Options: &streams.BatchAppendReq_Options{
		StreamIdentifier:       &shared.StreamIdentifier{StreamName: []byte(w.stream)},
		ExpectedStreamPosition: &streams.BatchAppendReq_Options_Any{},
	}}
	for _, event := range w.events {
		request.ProposedMessages = append(request.ProposedMessages, &streams.BatchAppendReq_ProposedMessage{
			Id: wire(event.ID), Data: event.Data, Metadata: map[string]string{"type": event.Type, "content-type": "application/json"},
		})
	}
	return request
}
