package output_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheManualsGoProgramCompiles(t *testing.T) {
	manual, err := os.ReadFile("../docs/consuming.md")
	require.NoError(t, err)
	_, rest, found := strings.Cut(string(manual), "```go\n")
	require.True(t, found)
	program, _, _ := strings.Cut(rest, "```")

	path := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(path, []byte(program), 0o600))
	complaints, err := exec.CommandContext(t.Context(), "go", "build", "-o", os.DevNull, path).CombinedOutput()
	require.NoError(t, err, string(complaints))
}
