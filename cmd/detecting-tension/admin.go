package main

import (
	"context"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// adminLimit bounds a whole command of administration, since a server whose
// projections are not ready never answers.
const adminLimit = 30 * time.Second

// administer does one job on one connection to the store of the settings.
func (a *app) administer(ctx context.Context, job func(context.Context, eventlog.Log) error) error {
	ctx, cancel := context.WithTimeout(ctx, adminLimit)
	defer cancel()
	log, err := a.settings.Store.Dial(ctx)
	if err != nil {
		return err
	}
	defer log.Close() //nolint:errcheck // The job is done or has failed already.
	return job(ctx, log)
}
