package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

func fileFlow(t testing.TB, routes ...junction.Route) pipe.Flow {
	if routes == nil {
		routes = junction.DefaultRoutes([]string{junction.DefaultStagingStream}, []string{junction.DefaultConsensusStream})
	}
	table, err := junction.NewTable("node_1", routes)
	require.NoError(t, err)
	return pipe.Flow{Routes: table, Rule: pull, OutputStream: "out", OutputType: "Tensed"}
}

func replayed(t testing.TB, file io.Reader, routes ...junction.Route) (string, Summary, error) {
	var out strings.Builder
	summary, err := ReplayFile(t.Context(), file, fileFlow(t, routes...), &out, new(Progress))
	return out.String(), summary, err
}

const clean = `{"type":"LocalProposalStaged","data":{"note":"é \"}] \\"}}
{"type":"ProposalAccepted","data":{"byProposer":{"proposerId":"node_1"}}}
{"type":"ConsensusReached","stream":"maestro_output-block_1","revision":4}
`

func TestAFileGivesTheSameHoweverItIsSaved(t *testing.T) {
	want, _, err := replayed(t, strings.NewReader(clean))
	require.NoError(t, err)
	require.Contains(t, want, `"staged":1,"released":1,"cause":{"stream":"maestro_output-block_1","revision":4,"commit":3,"prepare":3}`)

	array := "[" + strings.ReplaceAll(strings.TrimSpace(clean), "\n", ",") + "]"
	var pretty bytes.Buffer
	require.NoError(t, json.Indent(&pretty, []byte(array), "", "\t"))
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(pretty.String(), "\n", "\r\n"))
	require.NoError(t, err)
	for name, file := range map[string]string{
		"array": array, "pretty": pretty.String(), "UTF-16": utf16, "BOM": "\ufeff" + clean, "no last line end": strings.TrimSpace(clean),
		"CRLF and blank lines":  "\r\n" + strings.ReplaceAll(clean, "\n", "\r\n \r\n"),
		"other keys":            strings.NewReplacer(`"type"`, `"EventType"`, `"stream"`, `"streamId"`, `:4`, `:"4","data":null`).Replace(clean),
		"revision with a point": strings.Replace(clean, ":4", ":4.0", 1),
		"data as a string":      strings.Replace(clean, `{"byProposer":{"proposerId":"node_1"}}`, `"{\"byProposer\":{\"proposerId\":\"node_1\"}}"`, 1),
		"a large record":        strings.Replace(clean, "é", strings.Repeat("é", 100_000), 1),
	} {
		pieces := iotest.OneByteReader
		if name == "a large record" {
			pieces = iotest.HalfReader
		}
		for _, bytes := range []io.Reader{strings.NewReader(file), pieces(strings.NewReader(file))} {
			got, _, err := replayed(t, bytes)
			require.NoError(t, err, name)
			assert.Equal(t, want, got, name)
		}
	}
}

func TestTheOutputsBeforeABadRecordArePrinted(t *testing.T) {
	got, _, err := replayed(t, strings.NewReader(clean+"\n{}"))
	require.ErrorContains(t, err, `line 5: the record has no "type"`)
	assert.Equal(t, 1, strings.Count(got, "\n"))
}

func TestWithNoStreamTheRoutesOfCorrectionsDoNotApply(t *testing.T) {
	file := `{"type":"LocalProposalStaged","data":{"by":"node_2"}} {"type":"LocalProposalStaged","data":{"by":"node_1"}} {"type":"LocalProposalStaged"}`
	_, summary, err := replayed(t, strings.NewReader(file), junction.Route{Stream: "s", Type: "LocalProposalStaged", Where: map[string]string{"by": "{node}"}, Input: input.LocalProposalStaged})
	require.NoError(t, err)
	assert.EqualValues(t, 1, summary.Staged)
	assert.Contains(t, summary.String(), "1 event not counted")
}

// BenchmarkReplayFile has four proposers a block, and about half the blocks tensed.
func BenchmarkReplayFile(b *testing.B) {
	var file bytes.Buffer
	var block, revision int
	for i, letter := range strings.ReplaceAll(flowtest.Blocks(1, 20_000), "o", "ooo") {
		consensus := fmt.Sprintf(`{"stream":"maestro_output-block_%d","revision":%d,`, block, revision)
		revision++
		switch letter {
		case 'S':
			fmt.Fprintf(&file, `{"stream":"proposing_staging_output","revision":%d,"type":"LocalProposalStaged","data":{"tag":"LocalProposalStaged","localOffset":%[1]d}}`+"\n", i)
		case 'P':
			fmt.Fprintf(&file, `%s"type":"ConsensusReached","data":{"tag":"ConsensusReached","byBlockOffset":{"blockOffset":%d}}}`+"\n", consensus, block)
			block++
			revision = 0
		default:
			fmt.Fprintf(&file, `%s"type":"ProposalAccepted","data":{"tag":"ProposalAccepted","byProposer":{"blockOffset":%d,"proposerId":"node_%d"}}}`+"\n",
				consensus, block, map[rune]int{'R': 1, 'o': 2}[letter])
		}
	}
	flow := fileFlow(b)
	var events uint64
	b.SetBytes(int64(file.Len()))
	for b.Loop() {
		summary, err := ReplayFile(b.Context(), bytes.NewReader(file.Bytes()), flow, io.Discard, new(Progress))
		require.NoError(b, err)
		events += summary.Events
	}
	b.ReportMetric(float64(events)/b.Elapsed().Seconds(), "events/s")
}

func TestAReplayCountsRepeatsWriteOffsAndCorrections(t *testing.T) {
	const (
		staged    = `{"type":"LocalProposalStaged","data":{"localOffset":1}}`
		pulled    = `{"type":"ConsensusReached"}`
		corrected = `{"type":"InTransitSet","stream":"detecting_tension_corrections-node_1","data":{"format":2,"inTransit":3}}`
	)
	flow := fileFlow(t)
	flow.Rule = once
	flow.LostAfter = 2
	var out strings.Builder
	summary, err := ReplayFile(t.Context(), strings.NewReader(staged+staged+pulled+pulled+pulled+corrected+pulled), flow, &out, new(Progress))
	require.NoError(t, err)
	assert.Contains(t, out.String(), `"writtenOff":1`)
	assert.Equal(t, `7 events: 1 staged, 0 released, 4 pulled; 1 output; 3 in transit at the end
1 repeat not counted: the key had been staged or released already
1 proposal written off by --lost-after
1 event of corrections counted
records with no stream, routed by their type alone: 6
`, summary.String())
}
