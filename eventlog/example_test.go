package eventlog_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An append with a fixed id and an expected revision can be repeated safely.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "eventlog"))
	defer os.RemoveAll(dir)
	store := must(embedded.Open(dir))
	defer store.Close()
	log := must(store.Dial(ctx))
	defer log.Close()

	tensed := eventlog.Event{ID: uuid.New(), Type: "Tensed", JSON: true, Data: []byte(`{}`)}
	fmt.Println(log.Append(ctx, "output", eventlog.NoStream, tensed))
	fmt.Println(log.Append(ctx, "output", eventlog.NoStream, tensed))

	tensed.ID = uuid.New()
	_, err := log.Append(ctx, "output", eventlog.NoStream, tensed)
	fmt.Println(errors.Is(err, eventlog.ErrConflict))

	for record, err := range log.Read(ctx, "output", eventlog.Range{}) {
		fmt.Println(record.Locator(), record.Type, err)
	}
	// Output:
	// 0 <nil>
	// 0 <nil>
	// true
	// 0@output Tensed <nil>
}
