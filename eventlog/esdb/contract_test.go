package esdb_test

import (
	"os"
	"testing"

	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/eventlog/logtest"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
)

func TestContractOnTheEmbeddedStore(t *testing.T) {
	logtest.Run(t, teststore.GRPC(t).Dial)
}

func TestContractOnTheEmbeddedStoreAsVersion24(t *testing.T) {
	logtest.Run(t, teststore.GRPC(t, embedded.AsVersion24()).Dial)
}

func TestContractOnARealServer(t *testing.T) {
	if os.Getenv(teststore.Variable) == "" {
		t.Skip(teststore.Variable + " names no server")
	}
	logtest.Run(t, teststore.Serve(t).Dial)
}
