package esdb

import (
	"context"
	"fmt"
	"strings"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/serverfeatures"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"google.golang.org/grpc/status"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// explainPosition finds out whether a read of $all failed because the log has no such position.
func (c *connection) explainPosition(ctx context.Context, position eventlog.Position, err error) error {
	text := status.Convert(err).Message()
	isNamed := strings.Contains(text, "ReadAllResult: InvalidPosition") || text == "Trying to read from an invalid position."
	isUnnamed := strings.HasSuffix(text, "ReadAllResult: Error")
	if isNamed || isUnnamed && !c.namesInvalidPositions(ctx) {
		return fmt.Errorf("%s %w; was the store restored or replaced?", position, eventlog.ErrNoSuchPosition)
	}
	return err
}

// namesInvalidPositions reports whether the server is 24.10 or later. There, a
// bare "Error" is some other failure, such as a chunk that cannot be read.
func (c *connection) namesInvalidPositions(ctx context.Context) bool {
	var features *serverfeatures.SupportedMethods
	err := c.call(ctx, func(ctx context.Context) error {
		var err error
		features, err = serverfeatures.NewServerFeaturesClient(c.grpc).GetSupportedMethods(ctx, &shared.Empty{})
		return err
	})
	if err != nil {
		return true // Nothing is claimed on a guess.
	}
	// Whatever follows the two numbers is left unread: a build from source has a suffix.
	var major, minor int
	_, _ = fmt.Sscanf(features.GetEventStoreServerVersion(), "%d.%d", &major, &minor)
	return major > 24 || major == 24 && minor >= 10
}
