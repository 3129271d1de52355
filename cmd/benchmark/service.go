package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/junction"
)

// service is the real binary, as a child process.
type service struct {
	process *os.Process
	log     bytes.Buffer
	exited  chan struct{}
}

// Each entry has a route of its own that matches nothing, and so a junction of its own.
const serviceSettings = `
node: %[1]s
output-stream: %[4]s
routes:
  - {stream: %[2]s, type: LocalProposalStaged, input: LocalProposalStaged}
  - {stream: %[3]s, type: ProposalAccepted, where: {byProposer.proposerId: "{node}"}, input: LocalProposalAccepted}
  - {stream: %[3]s, type: %[4]s, input: LocalProposalAccepted}
  - {stream: %[3]s, type: ConsensusReached, input: ConsensusReached}
`

func (b *bench) serviceWith(mode junction.Mode) func(context.Context, string) (*entry, error) {
	return func(ctx context.Context, output string) (*entry, error) {
		s, err := b.launch(ctx, mode, output)
		if err != nil {
			return nil, err
		}
		e := &entry{service: s}
		e.stop = func() error {
			if e.service.kill(); mode == junction.Direct {
				return nil
			}
			return b.command(context.WithoutCancel(ctx), "uninstall").Run()
		}
		return e, nil
	}
}

func (b *bench) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, b.Binary, append(args, "--config", filepath.Join(b.dir, "settings.yaml"))...)
	command.Env = append(os.Environ(), "TENSION_STORE="+b.Store)
	return command
}

func (b *bench) launch(ctx context.Context, mode junction.Mode, output string) (*service, error) {
	if err := os.WriteFile(filepath.Join(b.dir, "settings.yaml"), fmt.Appendf(nil, serviceSettings, b.node, b.staging(), b.consensus(), output), 0o600); err != nil {
		return nil, err
	}
	return startService(b.command(ctx, "run", "--junction", string(mode), "--listen", "127.0.0.1:0"))
}

func startService(command *exec.Cmd) (*service, error) {
	s := &service{exited: make(chan struct{})}
	command.Stderr = &s.log
	if err := command.Start(); err != nil {
		return nil, err
	}
	s.process = command.Process
	go func() {
		_ = command.Wait() // It is always killed.
		close(s.exited)
	}()
	return s, nil
}

func (s *service) kill() {
	_ = s.process.Kill() // It may have ended.
	<-s.exited
}

func (s *service) ended() bool {
	select {
	case <-s.exited:
		return true
	default:
		return false
	}
}

// peakMiB is the most memory that the process has held. Like cpu it needs Linux, and is 0 elsewhere.
func (s *service) peakMiB() float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes / 1024
}

// cpu is the processor time that the process has used.
func (s *service) cpu() (used time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", s.process.Pid))
	for _, thread := range threads {
		text, _ := os.ReadFile(thread)
		running, _, _ := strings.Cut(string(text), " ")
		nanoseconds, _ := strconv.ParseInt(running, 10, 64)
		used += time.Duration(nanoseconds)
	}
	return used
}
