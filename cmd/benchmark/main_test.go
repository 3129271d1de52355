package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
)

func TestAContenderIsTimedOnlyIfItsOutputsAreRight(t *testing.T) {
	for name, shape := range map[string]shape{
		"one node": {Events: 1200, Nodes: 1, Active: 1, Strangers: 3, Rule: "pull", Tensed: "half", Foreign: 0.5},
		"a fleet":  {Events: 600, Nodes: 20, Active: 5, Streams: 1, Rule: "once", Tensed: "half"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			store := teststore.GRPC(t)
			bare, err := dialBare(store.URL)
			require.NoError(t, err)
			defer bare.conn.Close()
			h := newHistory("test", shape)
			b := &bench{options: options{Only: []string{limitName, "server"}, Shape: shape}, log: store.Log(t), bare: bare, history: h}
			require.NoError(t, bare.write(ctx, h.writes(shape.blocks(), true)))
			require.Greater(t, h.outputs, 30)

			for _, c := range b.contenders() {
				_, err := b.turn(ctx, c, func(e *entry) error { return b.awaitOutputs(ctx, e) })
				require.NoError(t, err)
			}
			_, err = b.turn(ctx, b.contenders()[0], func(e *entry) error {
				return b.append(ctx, write{stream: e.outputs + h.nodes[0].id, events: []eventlog.Event{event("Tensed", `"staged":1`)}})
			})
			require.ErrorContains(t, err, "is wrong")
		})
	}
}
