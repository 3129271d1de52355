package embedded_test

import (
	"context"
	"fmt"
	"os"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
)

func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "store")
	check(err)
	defer os.RemoveAll(dir)
	store, err := embedded.Open(dir)
	check(err)
	defer store.Close()
	log, err := store.Dial(ctx)
	check(err)
	defer log.Close()

	check(log.CreateProjection(ctx, "totals", `fromAll().when({
		$init: () => ({total: 0}),
		Paid: (state, e) => { state.total += e.body.amount; emit("totals", "Total", state); },
	})`))
	_, err = log.Append(ctx, "payments", eventlog.NoStream,
		eventlog.Event{ID: uuid.New(), Type: "Paid", JSON: true, Data: []byte(`{"amount":3}`)},
		eventlog.Event{ID: uuid.New(), Type: "Paid", JSON: true, Data: []byte(`{"amount":4}`)})
	check(err)

	for record, err := range log.Subscribe(ctx, "totals", 0) {
		check(err)
		if fmt.Println(record.Type, string(record.Data)); record.Revision == 1 {
			break
		}
	}
	// Output:
	// Total {"total":3}
	// Total {"total":7}
}
