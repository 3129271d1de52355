package pipe

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata with what the machine does")

// TestTranscripts plays the cases in testdata. A case begins with "# TITLE", on an
// empty store. A line that begins with "> " is a command, and the indented lines
// below it are what it did. Upstream events are numbered from @1.
//
//	upstream S1 R P ...     append Staged events (with a key or not), releases and pulls; X is routed only with "extra"
//	stray [TYPE] | copy N   append another program's event to the output stream, or an exact copy of an output
//	delete                  delete the output stream
//	correct N | start [N]   say how many are in transit, or store a start point
//	A recover [OPTION ...]  recover process A: rule=RULE, lost-after (3), extra (one more route), lost=N (inputs up to @N are lost)
//	A step                  give its machine every input
//	A write [unanswered]    make the write that it asks for
//	A look | A checkpoint   read the tail for it, or store its checkpoint
//	outputs                 list the output stream
func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			require.NoError(t, err)
			got := play(t, string(want))
			if *update {
				require.NoError(t, os.WriteFile(path, []byte(got), 0o600))
				return
			}
			assert.Equal(t, string(want), got)
		})
	}
}

func play(t *testing.T, transcript string) string {
	var (
		played strings.Builder
		w      *world
	)
	for line := range strings.Lines(transcript) {
		if strings.HasPrefix(line, "  ") {
			continue
		}
		played.WriteString(line)
		if strings.HasPrefix(line, "# ") {
			w = &world{t: t, log: teststore.Embedded(t).Log(t), processes: map[string]*process{}, said: &played}
		}
		if command, isCommand := strings.CutPrefix(line, "> "); isCommand {
			w.do(strings.Fields(command))
		}
	}
	return played.String()
}

// world is a store, and the processes that write one node's outputs to it.
type world struct {
	t         *testing.T
	log       eventlog.Log
	upstream  []eventlog.Record
	processes map[string]*process
	said      *strings.Builder
}

type process struct {
	flow    Flow
	claim   Claim
	machine *Machine
}

func testFlow(options ...string) Flow {
	flow := Flow{Rule: statemachine.Pull, OutputStream: output.StreamOf("n1"), OutputType: "Tensed"}
	routes := junction.DefaultRoutes([]string{"staging"}, []string{"blocks"})
	for _, option := range options {
		if rule, isRule := strings.CutPrefix(option, "rule="); isRule {
			flow.Rule = statemachine.Rule(rule)
		}
		if option == "lost-after" {
			flow.LostAfter = 3
		}
		if option == "extra" {
			routes = append(routes, junction.Route{Stream: "staging", Type: "Extra", Input: input.LocalProposalStaged})
		}
	}
	var err error
	if flow.Routes, err = junction.NewTable("n1", routes); err != nil {
		panic(err)
	}
	return flow
}

var fingerprint = regexp.MustCompile(`[0-9a-f]{16}-`)

func (w *world) say(format string, args ...any) {
	fmt.Fprintln(w.said, "  "+fingerprint.ReplaceAllString(fmt.Sprintf(format, args...), "…-"))
}

// at names a position by the last upstream event that is not after it.
func (w *world) at(position eventlog.Position) string {
	count := 0
	for count < len(w.upstream) && !w.upstream[count].Position.After(position) {
		count++
	}
	return "@" + strconv.Itoa(count)
}

func (w *world) describe(tensed output.Tensed) string {
	return fmt.Sprintf("%s(%d-%d)", w.at(tensed.Cause.Position), tensed.Staged, tensed.Released)
}

func (w *world) number(text string) uint64 {
	number, err := strconv.ParseUint(text, 10, 64)
	require.NoError(w.t, err)
	return number
}

func (w *world) append(stream string, event eventlog.Event) {
	next, err := w.log.Next(w.t.Context(), stream)
	require.NoError(w.t, err)
	_, err = w.log.Append(w.t.Context(), stream, eventlog.ExpectNext(next), event)
	require.NoError(w.t, err)
}

func (w *world) noteUpstream(stream string) {
	record, _, err := eventlog.Last(w.t.Context(), w.log, stream)
	require.NoError(w.t, err)
	w.upstream = append(w.upstream, record)
}

func (w *world) do(words []string) {
	ctx := w.t.Context()
	stream := testFlow().Output()
	switch command, args := words[0], words[1:]; command {
	case "upstream":
		for _, letter := range args {
			w.playUpstream(letter)
		}
	case "stray":
		w.append(stream.Name, eventlog.Event{ID: uuid.New(), Type: append(args, "Tensed")[0], JSON: true, Data: []byte("{}")})
	case "copy":
		record, _, err := eventlog.First(w.log.Read(ctx, stream.Name, eventlog.Range{From: w.number(args[0])}))
		require.NoError(w.t, err)
		w.append(stream.Name, record.Event)
	case "delete":
		require.NoError(w.t, w.log.Delete(ctx, stream.Name))
	case "correct":
		next, err := w.log.Next(ctx, stream.Name)
		require.NoError(w.t, err)
		correction := input.Correction{InTransit: w.number(args[0]), Seen: input.StreamEnd{Stream: stream.Name, Next: next}}
		require.NoError(w.t, junction.SetInTransit(ctx, w.log, "n1", correction))
		w.noteUpstream(junction.CorrectionsStream("n1"))
	case "start":
		var inTransit *uint64
		if len(args) > 0 {
			inTransit = new(w.number(args[0]))
		}
		tail, err := stream.ReadTail(ctx, w.log)
		require.NoError(w.t, err)
		_, err = storeStarts(ctx, w.log, []newFlow{{flow: testFlow(), deleted: tail.Gone()}}, inTransit)
		require.NoError(w.t, err)
	case "outputs":
		w.listOutputs(stream)
	default:
		if w.processes[command] == nil {
			w.processes[command] = &process{}
		}
		w.doProcess(w.processes[command], args[0], args[1:])
	}
}

func (w *world) playUpstream(letter string) {
	types := map[byte]string{'S': "LocalProposalStaged", 'X': "Extra", 'R': "LocalProposalAccepted", 'P': "ConsensusReached"}
	stream := "blocks"
	if letter[0] == 'S' || letter[0] == 'X' {
		stream = "staging"
	}
	body := "{}"
	if key := letter[1:]; key != "" {
		body = `{"localOffset":` + key + `}`
	}
	w.append(stream, eventlog.Event{ID: uuid.New(), Type: types[letter[0]], JSON: true, Data: []byte(body)})
	w.noteUpstream(stream)
}

func (w *world) listOutputs(stream output.Stream) {
	var listed []string
	for record, err := range w.log.Read(w.t.Context(), stream.Name, eventlog.Range{}) {
		require.NoError(w.t, err)
		if event := output.Decode(record); stream.IsOutput(event, nil) {
			listed = append(listed, w.describe(event.Tensed))
		} else {
			listed = append(listed, "stray")
		}
	}
	w.say("%s", strings.Join(listed, " "))
}

func (w *world) doProcess(p *process, command string, args []string) {
	ctx := w.t.Context()
	switch command {
	case "recover":
		w.recover(p, args)
	case "step":
		for _, record := range w.upstream {
			for _, in := range p.flow.Routes.Match(nil, record) {
				p.machine.Step(&in)
			}
		}
		w.conclude(p, p.machine.CaughtUp())
	case "write":
		w.write(p, len(args) > 0)
	case "look":
		tail, err := p.flow.Output().ReadTail(ctx, w.log)
		require.NoError(w.t, err)
		w.conclude(p, p.machine.Advance(Result{Tail: &tail}))
	case "checkpoint":
		checkpoint := p.machine.Checkpoint()
		blank := page{Format: pageFormat, OutputStream: p.flow.OutputStream, Version: checkpoint.Fingerprint, Cursor: checkpoint.Cursor}
		w.append(p.flow.CheckpointStream(), encodeSnapshot(blank, []Checkpoint{checkpoint})[0])
		w.say("at %s, after %d events", w.at(checkpoint.Cursor.Position), checkpoint.NextOutput)
	default:
		w.t.Fatalf("%q is no command", command)
	}
}

func (w *world) recover(p *process, options []string) {
	ctx := w.t.Context()
	if p.flow.Routes == nil {
		p.flow = testFlow(options...)
	}
	starts, err := ReadStarts(ctx, w.log)
	require.NoError(w.t, err)
	checkpoints, err := p.flow.readCheckpoints(ctx, w.log)
	require.NoError(w.t, err)
	l := loader{fleet: Fleet{Flow: p.flow}, log: w.log, starts: starts}
	saved, err := l.read(ctx, p.flow, checkpoints)
	require.NoError(w.t, err)
	for _, option := range options {
		if number, isLoss := strings.CutPrefix(option, "lost="); isLoss {
			saved.Loss = &junction.Loss{Cause: junction.ErrLost, Before: w.upstream[w.number(number)-1].Position}
		}
		saved.Unaccounted = saved.Unaccounted || option == "unaccounted"
	}

	p.machine, err = l.recover(ctx, p.flow, saved, p.claim)
	if err == nil {
		count := p.machine.fold.Count()
		w.say("goes on from %s with %d-%d, and writes for causes after %s", w.at(p.machine.position()), count.Staged, count.Released, w.at(p.machine.floor))
	}
	w.conclude(p, err)
}

func (w *world) write(p *process, unanswered bool) {
	sink := output.NewSink(w.log)
	ready := p.machine.Ready()
	var (
		result Result
		err    error
	)
	if ready.Confirm {
		holds, err := sink.Holds(w.t.Context(), p.flow.Output(), ready.Revision, ready.Outputs[0])
		require.NoError(w.t, err)
		w.say("the store confirms it: %t", holds)
		if holds {
			result.Written = 1
		}
		w.conclude(p, p.machine.Advance(result))
		return
	}
	result.Written, result.Tail, err = sink.Append(w.t.Context(), p.flow.Output(), ready.Revision, ready.Outputs)
	require.NoError(w.t, err)
	if unanswered {
		return
	}
	if result.Tail != nil {
		w.say("the stream has moved")
	} else {
		w.say("%d written", result.Written)
	}
	w.conclude(p, p.machine.Advance(result))
}

// conclude says what the machine wants next, or why there is none.
func (w *world) conclude(p *process, err error) {
	if p.machine != nil {
		p.claim = p.machine.claim
	}
	if err != nil {
		cause, _ := eventlog.Explain(err)
		w.say("stops: %s", cause)
		return
	}
	for _, notice := range p.machine.TakeNotices() {
		w.say("notice: %s", notice.Kind)
	}
	ready := p.machine.Ready()
	var owed []string
	for _, tensed := range ready.Outputs {
		owed = append(owed, w.describe(tensed))
	}
	switch {
	case ready.Confirm:
		w.say("asks whether revision %d was %s", ready.Revision, owed[0])
	case len(owed) > 0:
		w.say("owes %s, from revision %d", strings.Join(owed, " "), ready.Revision)
	}
}
