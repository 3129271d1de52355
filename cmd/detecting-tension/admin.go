package main

import (
	"context"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// adminTimeout bounds one step of administration, since a server whose projections are not ready never answers.
const adminTimeout = 30 * time.Second

// withStore does one job on one connection to the store of the settings. The job bounds its own steps.
func (a *app) withStore(ctx context.Context, job func(eventlog.Log) error) error {
	log, err := a.settings.Store.Dial(ctx)
	if err != nil {
		return err
	}
	defer log.Close() //nolint:errcheck // The job is done or has failed already.
	return job(log)
}
