// Command staging is a small consumer of Tensed. It takes each line of its input
// for a request, and prints a proposal when it is full or the flow is tensed.
//
//	go run ./examples/staging 'esdb://localhost:2113?tls=false' node_1
//
// Given a staging stream as a third argument, it also appends each proposal to that
// stream as a LocalProposalStaged, and ignores a Tensed that such an event has made stale.
package main

import (
	"bufio"
	"context"
	"errors"
	"log"
	"os"

	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/output"
)

const proposalSize = 5

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) != 2 && len(args) != 3 {
		return errors.New("usage: staging URL NODE [STAGING_STREAM]")
	}
	store, err := esdb.Parse(args[0])
	if err != nil {
		return err
	}
	s := &stager{size: proposalSize, out: os.Stdout}
	if len(args) == 3 {
		connection, err := store.Dial(ctx)
		if err != nil {
			return err
		}
		defer connection.Close() //nolint:errcheck // Every append has been answered by then.
		if err := s.writeTo(ctx, connection, args[2]); err != nil {
			return err
		}
	}

	// Whichever side ends first ends the program, since a read of the input cannot be cancelled.
	ended := make(chan error, 2)
	go func() { ended <- s.follow(ctx, output.Follower{Dial: store.Dial, Stream: output.StreamOf(args[1])}) }()
	go func() { ended <- readRequests(ctx, s) }()
	return <-ended
}

func readRequests(ctx context.Context, s *stager) error {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		if err := s.request(ctx, lines.Text()); err != nil {
			return err
		}
	}
	return errors.Join(lines.Err(), s.flush(ctx))
}
