package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
)

func TestAContenderIsTimedOnlyIfItsOutputsAreRight(t *testing.T) {
	store := teststore.GRPC(t)
	bare, err := dialBare(store.URL)
	require.NoError(t, err)
	defer bare.Close()
	b := &bench{options: options{Only: []string{"server"}}, log: store.Log(t), bare: bare, node: "n"}
	require.NoError(t, b.record(t.Context(), history{Events: 1200, Tensed: "half", Foreign: 0.5}, true))
	require.NoError(t, bare.read(t.Context(), b.staged+b.revision, b.staging(), b.consensus()))
	require.InDelta(t, 50, len(b.owed), 15)

	server := b.contenders()[0]
	require.NoError(t, b.turn(t.Context(), server, func(e *entry) error { return b.level(t.Context(), e) }))
	require.ErrorContains(t, b.turn(t.Context(), server, func(e *entry) error {
		require.NoError(t, b.level(t.Context(), e))
		return b.append(t.Context(), write{e.output, []eventlog.Event{event("Tensed", `"staged":1`)}})
	}), "is wrong")
}
