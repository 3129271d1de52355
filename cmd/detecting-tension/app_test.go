package main

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/settings"
)

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	for _, node := range newParser(&app{}, nil).Model.Children {
		assert.NotEmpty(t, node.Help, node.Name)
		assert.Regexp(t, `(?s)\nExamples?:\n\n\s.*`+program+" "+regexp.QuoteMeta(node.Name), node.Detail)
		names := map[string]bool{}
		for _, flag := range node.Flags {
			assert.False(t, names[flag.Name], "%s has --%s as a flag of its own and as a setting", node.Name, flag.Name)
			names[flag.Name] = true
		}
	}
}

func TestExitStatus(t *testing.T) {
	for _, test := range []struct {
		err    error
		status int
		stderr string
	}{
		{nil, 0, ""},
		{errFinding, 1, ""},
		{errors.New("broken"), 1, "detecting-tension: broken\n"},
		{eventlog.Problemf("mend it", "broken"), 1, "detecting-tension: broken\nremedy: mend it\n"},
		{fmt.Errorf("FILE: %w", wrongCallf("missing")), 2, "detecting-tension: FILE: missing\n"},
	} {
		var stderr bytes.Buffer
		assert.Equal(t, test.status, (&app{stderr: &stderr}).report(test.err))
		assert.Equal(t, test.stderr, stderr.String())
	}
}

func TestLogsAreJSONOffATerminal(t *testing.T) {
	for format, want := range map[settings.LogFormat]string{settings.LogAuto: `"msg":"shown"`, settings.LogJSON: `"msg":"shown"`, settings.LogText: "msg=shown"} {
		var stderr bytes.Buffer
		log := (&app{stderr: &stderr, settings: settings.Settings{LogFormat: format, LogLevel: slog.LevelWarn}}).logger(&stderr)
		log.Info("hidden")
		log.Warn("shown")
		assert.Contains(t, stderr.String(), want)
		assert.NotContains(t, stderr.String(), "hidden")
	}
}
