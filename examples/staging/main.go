// Command staging is a small consumer of Tensed. It takes each line of its input
// for a request, and prints a proposal when it is full or the flow is tensed.
//
//	go run ./examples/staging 'esdb://localhost:2113?tls=false' node_1
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"sync"

	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/output"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: staging URL NODE")
	}
	store, err := esdb.Parse(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	s := &staging{size: 5, out: os.Stdout}
	ctx, stop := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() {
		if err := s.follow(ctx, output.Follower{Dial: store.Dial, Stream: output.StreamOf(os.Args[2])}); ctx.Err() == nil {
			log.Fatal(err)
		}
	})
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		s.request(lines.Text())
	}
	stop()
	following.Wait()
	if len(s.held) > 0 {
		s.cut("the input has ended")
	}
	if err := lines.Err(); err != nil {
		log.Fatal(err)
	}
}

type staging struct {
	size int
	out  io.Writer

	mu   sync.Mutex
	held []string
	// owed is a Tensed that found nothing to cut. A consensus that waits for a
	// proposal will not pull again, so no other would come for the next request.
	owed bool
}

// follow begins with the last Tensed there is, as it may still be owed. If it
// is not, the price is one small proposal.
func (s *staging) follow(ctx context.Context, follower output.Follower) error {
	for _, err := range follower.Latest(ctx, output.FromStart()) {
		if err != nil {
			return err
		}
		s.tensed()
	}
	return nil
}

func (s *staging) tensed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owed = len(s.held) == 0; !s.owed {
		s.cut("tensed")
	}
}

func (s *staging) request(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.held = append(s.held, text); {
	case s.owed:
		s.cut("tensed before")
	case len(s.held) == s.size:
		s.cut("full")
	}
}

// cut is where a real pipeline would append LocalProposalStaged.
func (s *staging) cut(why string) {
	fmt.Fprintf(s.out, "proposal %q: %s\n", s.held, why)
	s.held, s.owed = nil, false
}
