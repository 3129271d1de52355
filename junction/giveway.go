package junction

import (
	"context"
	"errors"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

var errGivingWay = errors.New("the reader of a backlog gives way to appends")

// GiveWay says whether the readers of a backlog in $all must pause for a burst of appends.
// A reader that has caught up goes on, and so do a survey and a reader of the input stream.
//
// The outputs then get all of a busy server, and a small one seldom hangs. A server
// with two cores has two pool threads, and one sleeps for as long as the filter of new
// streams is being saved. If other reads come between two pages of a subscription, the
// second thread can wait for a lock that only it would release, and no client is served
// for seconds. Appends bring such reads, since each wakes the server's projections.
//
// The readers end their subscriptions. To stop receiving would not do: while the
// server passes over other people's events it sends next to nothing, so it would read on.
func (s *Source) GiveWay(toAppends bool) { s.givesWay.Store(toAppends) }

// awaitWay returns once the burst is over.
func (s *Source) awaitWay(ctx context.Context) error {
	for s.givesWay.Load() {
		if err := eventlog.Sleep(ctx, backlogInterval); err != nil {
			return err
		}
	}
	return nil
}
