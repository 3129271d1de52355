// Package examples_test runs the service under each settings file here.
package examples_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/settings"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

func load(t *testing.T, flags map[string][]string) settings.Settings {
	t.Helper()
	loaded, err := settings.Load(settings.Use{Takes: settings.All}, flags, nil)
	require.NoError(t, err)
	return loaded
}

func serve(t *testing.T, store teststore.Store, loaded settings.Settings) pipe.Flow {
	t.Helper()
	log := store.Log(t)
	service := supervisor.New(supervisor.Config{Dial: store.Dial, Fleet: loaded.Fleet(), Junction: loaded.Junction, Logger: slog.New(slog.DiscardHandler)})
	var running sync.WaitGroup
	running.Go(func() { service.Run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), flowtest.Timeout)
		defer cancel()
		_, err := loaded.Flow().Projection().Uninstall(ctx, log)
		require.NoError(t, err)
	})
	require.Eventually(t, func() bool { return service.Status().State == supervisor.Running }, flowtest.Timeout, 10*time.Millisecond)
	return loaded.Flow()
}

func write(t *testing.T, log eventlog.Log, stream, eventType, body string) {
	t.Helper()
	_, err := log.Append(t.Context(), stream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: []byte(body)})
	require.NoError(t, err)
}

func TestWarehouse(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		node := teststore.Name(t)
		log := store.Log(t)
		batches := "batches-" + node
		loads := "loads-" + node
		flow := serve(t, store, load(t, map[string][]string{"config": {"warehouse.yaml"}, "node": {node}}))
		require.Equal(t, "batcher_signals-"+node, flow.OutputStream)
		for _, event := range []struct{ stream, eventType, owner, file string }{
			{loads, "LoadFinished", "", ""},
			{batches, "BatchSealed", node, "a"},
			{batches, "BatchSealed", node, "b"},
			{batches, "BatchSealed", node, "b"},
			{loads, "BatchTaken", node, "a"},
			{loads, "BatchTaken", node, "a"},
			{loads, "BatchTaken", "another", "b"},
			{loads, "LoadFinished", "", ""},
			{loads, "BatchRejected", node, "b"},
			{loads, "LoadFinished", "", ""},
		} {
			write(t, log, event.stream, event.eventType, fmt.Sprintf(`{"owner":{"id":%q},"file":%q}`, event.owner, event.file))
		}

		ctx, cancel := context.WithTimeout(t.Context(), flowtest.Timeout)
		defer cancel()
		var got []string
		for idle, err := range (output.Follower{Dial: store.Dial, Stream: flow.OutputStream}).All(ctx, output.FromStart()) {
			require.NoError(t, err)
			// A shared server holds the loads of earlier runs too.
			if idle.Cause.Stream == loads {
				got = append(got, fmt.Sprintf("%s at %d: %d sealed, %d gone", idle.Tag, idle.Cause.Revision, idle.Staged, idle.Released))
			}
			if len(got) == 2 {
				break
			}
		}
		require.Equal(t, []string{"LoaderIdle at 0: 0 sealed, 0 gone", "LoaderIdle at 6: 2 sealed, 2 gone"}, got)
	})
}

func TestDollaTakesOverMidLife(t *testing.T) {
	require.Equal(t, "proposing_starving_detection_output", load(t, map[string][]string{"config": {"dolla.yaml"}}).Flow().OutputStream)
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		w := flowtest.New(t, store)
		// The old service answers the first block and stops, with a proposal in transit.
		w.Play("SRPS")
		write(t, w.Log, w.Output, "LocalProposalFlowTensed", `{"tag":"LocalProposalFlowTensed"}`)
		w.Play("RP")
		serve(t, store, load(t, map[string][]string{
			"config": {"dolla.yaml"}, "node": {w.Node},
			"staging-stream": {w.Staging}, "consensus-stream": {w.Consensus}, "output-stream": {w.Output},
		}))
		w.Play("SSRPRP")

		want := w.Want(statemachine.Eager)
		require.Len(t, want, 5)
		want[0] = "" // The old output names no cause, and is not written again.
		w.AwaitLines(want)
		for _, record := range w.Records(w.Output) {
			require.Equal(t, "LocalProposalFlowTensed", record.Type)
			require.Contains(t, string(record.Data), `"tag":"LocalProposalFlowTensed"`)
		}
	})
}
