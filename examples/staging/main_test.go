package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/output"
)

func TestRemembersOneTensed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := teststore.Embedded(t)
		log := store.Log(t)
		tense := func() {
			_, err := log.Append(t.Context(), "out", eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "Tensed"})
			require.NoError(t, err)
			synctest.Wait()
		}
		tense()
		tense()
		var out strings.Builder
		s := &staging{size: 3, out: &out}
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- s.follow(ctx, output.Follower{Dial: store.Dial, Stream: "out"}) }()
		synctest.Wait()

		for request := range strings.SplitSeq("abcdef", "") {
			s.request(request)
		}
		tense()
		s.request("g")
		stop()
		require.ErrorIs(t, <-ended, context.Canceled)
		require.Equal(t, `proposal ["a"]: tensed before
proposal ["b" "c" "d"]: full
proposal ["e" "f"]: tensed
`, out.String())
	})
}
