//go:build unix

package upgradetest

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
)

var recorder = flag.String("record", "", "a binary of commit a56630e, with which TestRecord makes the samples again")

const storeFile = "log.db"

// sample is an embedded store's file, as an earlier release left it.
type sample struct {
	name string
	flow flow
	// history is what happened to it while that release's service ran.
	history func(w *world, earlier release)
	// inTransit is the count that it was left with.
	inTransit int
}

var idleSample = sample{name: "idle", flow: defaultFlow, history: func(w *world, earlier release) {
	w.mustRun(earlier, "install", "--staging")
	w.play("qPSoRPqqSSRPoRPqP")
	w.awaitOutputs()
	w.awaitStaging(stagingInput)
}}

var inTransitSample = sample{name: "in-transit", flow: defaultFlow, inTransit: 2, history: func(w *world, _ release) {
	w.play("PSRPSSoRPRPSSPSoRP")
}}

var samples = []sample{
	idleSample,
	inTransitSample,
	{name: "corrected", flow: defaultFlow, inTransit: 3, history: func(w *world, earlier release) {
		// That release counted a retry twice, which took a correction to mend.
		w.play("SRPSsRPP")
		w.mustRun(earlier, "correct", "--released", "1")
		w.play("PSRPS")
		w.mustRun(earlier, "correct", "--staged", "2")
		w.play("oP")
	}},
	{name: "custom", flow: customFlow, inTransit: 2, history: func(w *world, _ release) {
		w.play("SRPSSRPoRPSSSRP")
	}},
}

func (s sample) path(extension string) string {
	return filepath.Join("testdata", "format1", s.name+extension)
}

func TestRecord(t *testing.T) {
	if *recorder == "" {
		t.Skip("the samples are made again only with -record")
	}
	for _, s := range samples {
		t.Run(s.name, func(t *testing.T) { s.record(t, release(*recorder)) })
	}
}

// record stores the file, and the number and digest of its events as the earlier release served them.
func (s sample) record(t *testing.T, earlier release) {
	dir := t.TempDir()
	store := exec.CommandContext(t.Context(), string(earlier), "store", "--dir", dir, "--listen", "127.0.0.1:0")
	printed, err := store.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, store.Start())
	url, err := bufio.NewReader(printed).ReadString('\n')
	require.NoError(t, err)

	w := newWorld(t, s.flow, strings.TrimSpace(url))
	running := w.serve(earlier)
	w.awaitCount(running, "projection")
	s.history(w, earlier)
	w.awaitOutputs()
	w.awaitCount(running, "projection")
	running.stop()
	require.NoError(t, os.WriteFile(s.path(".sum"), []byte(digest(w.read())), 0o644))
	interrupt(t, store)

	file, err := os.ReadFile(filepath.Join(dir, storeFile))
	require.NoError(t, err)
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err = writer.Write(file)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	require.NoError(t, os.WriteFile(s.path(".db.gz"), compressed.Bytes(), 0o644))
}

func digest(records []eventlog.Record) string {
	hash := sha256.New()
	for _, r := range records {
		fmt.Fprintf(hash, "%q %d %d %d %s %q %t %q %q %d\n", r.Stream, r.Revision, r.Position.Commit, r.Position.Prepare, r.ID, r.Type, r.JSON, r.Data, r.Metadata, r.Created.UnixNano())
	}
	return fmt.Sprintf("%d events, SHA-256 %x\n", len(records), hash.Sum(nil))
}

// open serves a copy of the sample from today's embedded store.
func (s sample) open(t *testing.T) (*world, *embedded.Store) {
	compressed, err := os.ReadFile(s.path(".db.gz"))
	require.NoError(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	require.NoError(t, err)
	file, err := io.ReadAll(reader)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, storeFile), file, 0o600))

	store, err := embedded.Open(dir, embedded.WithoutSync())
	require.NoError(t, err)
	listener := listen(t)
	served := make(chan error)
	go func() { served <- store.Serve(context.Background(), listener) }()
	t.Cleanup(func() {
		assert.NoError(t, store.Close())
		assert.NoError(t, <-served)
	})

	w := newWorld(t, s.flow, "esdb://"+listener.Addr().String()+"?tls=false")
	outputs := w.stream(s.flow.output)
	w.keysAfter = bodyOf(t, outputs[len(outputs)-1]).Cause.Position
	return w, store
}

func newWorld(t *testing.T, f flow, url string) *world {
	config, err := esdb.Parse(url)
	require.NoError(t, err)
	log, err := config.Dial(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	return &world{t: t, flow: f, url: url, log: log}
}
