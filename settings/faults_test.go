package settings_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/settings"
)

// Each call has exactly one fault, which begins as given and shows no secret.
func TestFaults(t *testing.T) {
	changed := func(old, text string) call { return call{file: strings.Replace(routes, old, text, 1)} }
	for _, test := range []struct {
		call call
		want string
	}{
		{call{use: settings.Use{Needs: settings.Store}}, "store: is missing: give --store, TENSION_STORE"},
		{call{use: settings.Use{Needs: settings.Node}, environ: "TENSION_NODE="}, "node: is missing"},
		{call{use: settings.Use{Needs: settings.Node}, flags: "node="}, "node (--node): is empty"},
		{call{flags: "node=" + ownStaging, environ: "TENSION_ALL_NODES=true"}, "node (--node): is empty"},
		{call{flags: "all-nodes=true shard=" + ownStaging}, "shard (--shard): is empty"},
		{call{use: settings.Use{Takes: settings.Flow}, flags: "node=a node=b"}, "node (--node): takes one value, and has 2"},
		{call{flags: "node=" + strings.Repeat("n", 513)}, `node (--node): the node's id that begins "` + strings.Repeat("n", 40) + `" is longer than 512 bytes`},
		{call{flags: "node=a\x1b"}, "node (--node): holds a line break"},
		{call{environ: "TENSION_NODE=\xff"}, "node (TENSION_NODE): holds a line break"},
		{call{environ: "TENSION_NOD=a"}, "TENSION_NOD (environment): is no setting: did you mean TENSION_NODE?"},
		{call{environ: "TENSION_PASSWORD=hunter2"}, "TENSION_PASSWORD (environment): is no setting: did you mean TENSION_PASSWORD_FILE?"},
		{call{environ: "TENSION_ROUTES=x"}, "routes (TENSION_ROUTES): can be given only in the settings file"},
		{call{flags: "rule=lazy"}, `rule (--rule): "lazy" is none of [pull once eager]`},
		{call{flags: "log-level=loud"}, `log-level (--log-level): "loud" is none of`},
		{call{flags: "listen=8080"}, `listen (--listen): "8080" is not an address`},
		{call{flags: "listen=:70000"}, `listen (--listen): ":70000" is not an address`},

		{call{flags: "node=a node=b"}, "staging-stream (default): nothing tells which node of the fleet has staged a proposal: give --staging-stream"},
		{call{flags: "node=a node=b output-stream=o" + ownStaging}, "output-stream (--output-stream): each node of a fleet needs a stream of its own"},
		{call{flags: "node=a node=b output-stream=s-{node}-o" + ownStaging}, `output-stream (--output-stream): "s-{node}-o" is also read by staging-stream`},
		{call{flags: "node=a node=b staging-stream=s-{node}*"}, `staging-stream (--staging-stream): in stream "s-{node}*" nothing shows where`},
		{call{flags: "node=a-1 node=b staging-stream=s-{node}-*"}, `node (--node): the node's id "a-1" cannot be told`},
		{call{environ: "TENSION_NODES=a,,b", flags: ownStaging}, "node (TENSION_NODES): the node's id is empty"},
		{call{environ: "TENSION_NODES=a TENSION_NODE=b"}, "node (TENSION_NODES): cannot be used with TENSION_NODE"},
		{call{flags: "node=a all-nodes=true"}, "all-nodes (--all-nodes): cannot be used with node (--node)"},
		{call{flags: "all-nodes=perhaps"}, `all-nodes (--all-nodes): "perhaps" is neither true nor false`},
		{call{flags: "all-nodes=true", file: strings.Replace(routes, `"batches-{node}"`, `batches, where: {by: "{node}"}`, 1)}, "routes (t.yaml:1): all-nodes finds the nodes by the names of their streams"},
		{call{flags: "shard=4/4" + ownStaging}, `shard (--shard): "4/4" is no shard`},
		{call{flags: "in-transit=0"}, "in-transit (--in-transit): is the count at the start point: add --start now"},
		{call{flags: "node=a node=b start=now in-transit=1" + ownStaging}, "in-transit (--in-transit): can only be 0 for a fleet"},
		{call{flags: "retain=-1"}, `retain (--retain): "-1" is not a whole number from 0 to`},
		{call{flags: "output-stream=o-{nod}"}, `output-stream (--output-stream): "o-{nod}" holds the unknown placeholder {nod}`},
		{call{flags: "consensus-stream=c-{nod}"}, `consensus-stream (--consensus-stream): "c-{nod}" holds the unknown placeholder {nod}`},
		{call{file: "extra-routes: [{stream: s, type: T, key: $.id, input: LocalProposalStaged}]"}, "extra-routes[1] (t.yaml:1): key: "},

		{call{flags: "store=http://admin:hunter2@h"}, "store (--store): the connection string must begin"},
		{call{flags: "store=esdb://h password-file=secret"}, "password-file (--password-file): needs a user"},
		{call{flags: "store=esdb://a@h password-file=hunter2"}, "password-file (--password-file): the file cannot be read: "},
		{call{flags: "store=esdb://a@h password-file=secret", secret: "\n"}, "password-file (--password-file): the file is empty"},
		{call{flags: "token-file=secret", secret: "hunter2\nhunter2"}, "token-file (--token-file): the file must be one line"},
		{call{flags: "token-file=secret", secret: "hunter2\xe9"}, "token-file (--token-file): the file must be one line"},
		{call{flags: "token-file=secret token=hunter2"}, "token-file (--token-file): cannot be used with token (--token)"},
		{call{flags: "token=hunter2é"}, "token (--token): the token must be ASCII"},
		{call{flags: "notify-url=h/hunter2"}, "notify-url (--notify-url): must be a URL"},
		{call{flags: "notify-url=https://h/%hunter2"}, "notify-url (--notify-url): must be a URL"},

		{call{flags: "consensus-stream=$ce-blocks"}, `consensus-stream (--consensus-stream): "$ce-blocks" holds links, which can come out of order: write "blocks-*"`},
		{call{environ: "TENSION_STAGING_STREAM=a,,b"}, "staging-stream (TENSION_STAGING_STREAM): the stream's name is empty"},
		{call{flags: "output-stream=$all"}, `output-stream (--output-stream): "$all" begins with $`},
		{call{flags: "node=$n output-stream={node}"}, `output-stream (--output-stream): "$n" begins with $`},
		{call{flags: "node=$n staging-stream={node}"}, `staging-stream (--staging-stream): "$n" is a system stream`},
		{call{flags: "output-stream=out-*"}, `output-stream (--output-stream): "out-*" is a prefix`},
		{call{flags: "output-type="}, "output-type (--output-type): is empty"},
		{call{flags: "output-stream=maestro_output-x"}, `output-stream (--output-stream): "maestro_output-x" is also read by consensus-stream "maestro_output-*" (default)`},
		{call{flags: "node=n output-stream=batches-n", file: routes}, `output-stream (--output-stream): "batches-n" is also read by routes[1] "batches-{node}" (t.yaml:2)`},
		{call{flags: "node=n output-stream=detecting_tension_corrections-n"}, `output-stream (--output-stream): "detecting_tension_corrections-n" is the service's corrections stream`},
		{call{flags: "staging-stream=detecting_tension_input*"}, `staging-stream (--staging-stream): "detecting_tension_input*" also matches the service's own input stream`},
		{call{flags: "consensus-stream=detecting_tension_check*"}, `consensus-stream (--consensus-stream): "detecting_tension_check*" also matches the service's own checkpoint stream`},

		{call{flags: "config=missing.yaml"}, "config (--config): missing.yaml cannot be read: "},
		{call{file: strings.Repeat("#", 1<<20+1)}, "config (TENSION_CONFIG): t.yaml is larger than 1 MiB"},
		{call{file: "node: a\n\trule: pull"}, "config (t.yaml): is not YAML: line 2: found a tab character that violates indentation; line 2 has a tab"},
		{call{file: "routes: [&r {type: T, input: ConsensusReached, stream: " + strings.Repeat("s", 1<<16) + "}" + strings.Repeat(", *r", 99) + "]"}, "config (t.yaml): is larger than 1 MiB with its aliases"},
		{call{file: "token: *hunter2"}, "config (t.yaml): a value begins with *"},
		{call{file: "token:hunter2"}, "config (t.yaml:1): must be pairs"},
		{call{file: "node: a\n---\nnode: b"}, "config (t.yaml:2): a second YAML document"},
		{call{file: "\nOutput_Stream: a"}, `Output_Stream (t.yaml:2): unknown key: did you mean "output-stream: ..."?`},
		{call{file: "{token:hunter2}"}, `token (t.yaml:1): unknown key: did you mean "token: ..."?`},
		{call{file: "token hunter2: x"}, `token (t.yaml:1): unknown key: did you mean "token: ..."?`},
		{call{file: "{token=hunter2}"}, `token (t.yaml:1): unknown key: did you mean "token: ..."?`},
		{call{file: "config: other.yaml"}, "config (t.yaml:1): unknown key: the keys are store, "},
		{call{file: "node: a\nnode: b"}, "node (t.yaml:2): is already set at t.yaml:1"},
		{call{file: "output-stream: {node}"}, "output-stream (t.yaml:1): must be one value: put it in quotes"},
		{call{file: "token: !hunter2"}, "token (t.yaml:1): must be one value"},
		{call{file: "staging-stream:\n  a\n  b"}, `staging-stream (t.yaml:2): is read as the one name "a b": put "- " before each`},
		{call{file: "staging-stream:\n  -a\n  -b"}, `staging-stream (t.yaml:2): is read as the one name "-a -b"`},
		{call{file: "staging-stream: []"}, "staging-stream (t.yaml:1): must be a list of 1 to 1000 items"},
		{call{file: "routes: &r [*r]"}, "routes[1] (t.yaml:1): must be pairs"},

		{call{flags: "staging-stream=a", file: routes}, "staging-stream (--staging-stream): cannot be used with routes (t.yaml:1)"},
		{changed("ConsensusReached", "LocalProposalStaged"), "routes (t.yaml:1): no route gives the input [ConsensusReached]"},
		{changed("type: BatchSealed, ", ""), `routes[1] (t.yaml:2): type "" is empty`},
		{changed("where", "were"), `routes[2].were (t.yaml:3): unknown key: did you mean "where: ..."?`},
		{changed(`"{node}"}`, "{node}}"), "routes[2].where.owner.id (t.yaml:3): must be one value: put it in quotes"},
		{changed(`"{node}"}`, "null}"), "routes[2].where.owner.id (t.yaml:3): has no value"},
		{changed(`{owner.id: "{node}"}`, ""), "routes[2].where (t.yaml:3): must be pairs"},
	} {
		_, err := test.call.load(t)
		require.Error(t, err, test.want)
		faults := strings.Split(err.Error(), "\n  ")[1:]
		if assert.Len(t, faults, 1, test.want) {
			assert.True(t, strings.HasPrefix(faults[0], test.want), "got  %s\nwant %s", faults[0], test.want)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

// Whatever the file holds, Load gives named faults or a flow that does not read its own output.
func FuzzFile(f *testing.F) {
	for _, seed := range []string{"", routes, "\ufeffnode: 007\r\nrule: eager", "staging-stream: [&a x, *a]\noutput-stream: x", "? [a]\n: b\n---\n"} {
		f.Add([]byte(seed))
	}
	path := filepath.Join(f.TempDir(), "t.yaml")
	// Without Store and Token, no other file is read.
	use := settings.Use{Takes: settings.All &^ (settings.Store | settings.Token)}
	f.Fuzz(func(t *testing.T, file []byte) {
		require.NoError(t, os.WriteFile(path, file, 0o600))
		s, err := settings.Load(use, map[string][]string{"config": {path}}, nil)
		if err == nil {
			require.NoError(t, s.Flow().Rule.Validate())
			require.False(t, s.Flow().Routes.Reads(s.Flow().OutputStream))
			return
		}
		require.Regexp(t, `^wrong settings:\n  (?s:.*) \(.+\): `, err.Error())
	})
}
