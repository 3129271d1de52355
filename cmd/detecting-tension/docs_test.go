package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const repository = "../.."

var (
	// fencedCode has a block's language and its text.
	fencedCode = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	// otherCode is an indented line, or a span in backticks.
	otherCode = regexp.MustCompile("(?m)^ {4,}\\S*" + program + " .*$|`[^`]+`")
	// programCall has the arguments, up to where a shell would end them.
	programCall = regexp.MustCompile(`(?m)(?:^[\s$]*|[. ]/|cmd/|[(` + "`" + `])` + program + ` +((?:'[^']*'|"[^"]*"|[^\n#|<>&;)` + "`" + `])*)`)
	shellWord   = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|\S)+`)
	quotes      = strings.NewReplacer(`'`, "", `"`, "")
)

func readDoc(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// callsIn returns the arguments of each call of the program in a page's code.
func callsIn(page string) [][]string {
	code := fencedCode.FindAllString(page, -1)
	code = append(code, otherCode.FindAllString(fencedCode.ReplaceAllString(page, ""), -1)...)
	var calls [][]string
	for _, piece := range code {
		piece = strings.ReplaceAll(piece, "\\\n", " ")
		for _, match := range programCall.FindAllStringSubmatch(piece, -1) {
			calls = append(calls, splitArguments(match[1]))
		}
	}
	return calls
}

func splitArguments(line string) []string {
	var args []string
	for _, word := range shellWord.FindAllString(line, -1) {
		if word == "N" {
			word = "1" // The docs write N for any number.
		}
		args = append(args, quotes.Replace(word))
	}
	return args
}

func TestTheDocsCallTheProgramRightly(t *testing.T) {
	pages, err := filepath.Glob(filepath.Join(repository, "docs", "*.md"))
	require.NoError(t, err)
	parsed := 0
	for _, page := range append(pages, filepath.Join(repository, "README.md")) {
		for _, args := range callsIn(readDoc(t, page)) {
			parser := newParser(&app{stdout: new(bytes.Buffer)}, map[string][]string{})
			hasExited := false // --help and --version do.
			parser.Exit = func(int) { hasExited = true }
			_, err := parser.Parse(args)
			assert.True(t, err == nil || hasExited, "%s: %q: %v", page, args, err)
			parsed++
		}
	}
	assert.Greater(t, parsed, 20, "the calls are no longer found")
}

func TestTheExampleOfAnotherFlowRunsAsWritten(t *testing.T) {
	page := readDoc(t, filepath.Join(repository, "docs", "other-flows.md"))
	firstBlock := map[string]string{}
	for _, block := range fencedCode.FindAllStringSubmatch(page, -1) {
		if firstBlock[block[1]] == "" {
			firstBlock[block[1]] = block[2]
		}
	}
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("flow.yaml", []byte(firstBlock["yaml"]), 0o600))
	require.NoError(t, os.WriteFile("events.jsonl", []byte(firstBlock["json"]), 0o600))
	call := programCall.FindStringSubmatch(firstBlock["sh"])
	require.NotNil(t, call)

	var stdout, stderr bytes.Buffer
	status := execute(t.Context(), &app{stdout: &stdout, stderr: &stderr}, splitArguments(call[1]), nil)
	require.Equal(t, exitFine, status, stderr.String())

	var printed struct {
		Tag   string
		Cause struct{ Commit int }
	}
	require.NoError(t, json.Unmarshal(stdout.Bytes(), &printed), "one output is printed")
	assert.Equal(t, "LoaderIdle", printed.Tag)
	assert.Equal(t, strings.Count(firstBlock["json"], "\n"), printed.Cause.Commit, "its cause is the last line")
	assert.Contains(t, stderr.String(), "1 repeat not counted")
}
