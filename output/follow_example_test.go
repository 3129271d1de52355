package output_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/output"
)

// A consumer back from an outage acts once, on the newest of three outputs. With
// EventStoreDB, Dial is that of the result of esdb.Parse.
func ExampleFollower_Latest() {
	ctx := context.Background()
	dial, discard := storeOfThreeOutputs(ctx)
	defer discard()

	follower := output.Follower{Dial: dial, Stream: output.StreamOf("node_1")}
	for tensed, err := range follower.Latest(ctx, output.After(0)) {
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println("revision", tensed.Revision, "caused by", tensed.Cause)
		break
	}
	// Output: revision 2 caused by 0@maestro_output-block_3
}

func storeOfThreeOutputs(ctx context.Context) (dial eventlog.Dialer, discard func()) {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	must(err)
	store, err := embedded.Open(dir, embedded.WithoutSync())
	must(err)
	connection, err := store.Dial(ctx)
	must(err)
	stream := output.Stream{Name: output.StreamOf("node_1"), Type: output.DefaultType, Node: "node_1"}
	for block := range 3 {
		tensed := stream.Tensed(eventlog.Locator{Stream: fmt.Sprint("maestro_output-block_", block+1)}, 0, 0)
		_, err := connection.Append(ctx, stream.Name, eventlog.Any, stream.Encode(tensed, 0))
		must(err)
	}
	return store.Dial, func() {
		must(store.Close())
		must(os.RemoveAll(dir))
	}
}
