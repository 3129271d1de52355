package settings_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the table in docs/settings.md")

const reference = "../docs/settings.md"

// The flags are made from the same keys as the table.
func TestReferenceListsEverySetting(t *testing.T) {
	table := "| flag | variable | default | meaning |\n|---|---|---|---|\n"
	for _, key := range everything.Keys() {
		if key.Default != "" {
			key.Default = "`" + key.Default + "`"
		}
		flag := strings.TrimSpace(key.Name + " " + key.Placeholder)
		table += fmt.Sprintf("| `--%s` | `%s` | %s | %s |\n", flag, strings.Join(key.Variables(), "`, `"), key.Default, strings.ReplaceAll(key.Help, "*", "`*`"))
	}
	page, err := os.ReadFile(reference)
	require.NoError(t, err)
	parts := regexp.MustCompile(`(?s)^(.*writes this table\. -->\n)(.*)(<!-- end of table.*)$`).FindStringSubmatch(string(page))
	require.NotNil(t, parts)
	if *update {
		require.NoError(t, os.WriteFile(reference, []byte(parts[1]+table+"\n"+parts[3]), 0o644))
		return
	}
	require.Equal(t, table+"\n", parts[2], "run go test ./settings -update")
}

func TestReferenceExamplesLoad(t *testing.T) {
	page, err := os.ReadFile(reference)
	require.NoError(t, err)
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		// The files that an example names are not here.
		_, err := call{file: example[1], flags: "store=esdb://admin@h password-file=secret"}.load(t)
		require.NoError(t, err)
	}
}
