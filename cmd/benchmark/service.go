package main

import (
	"bytes"
	"cmp"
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

const defaultKey = "localOffset"

// variant is a way to run the service.
type variant struct {
	junction junction.Mode
	// key is the staging route's, or empty.
	key string
	// node is served alone, if it is set. Otherwise all the history's nodes are.
	node string
	// binary is run in place of the one that is measured, if it is set.
	binary string
}

// service is the real binary, as a child process.
type service struct {
	process *os.Process
	log     bytes.Buffer
	exited  chan struct{}
}

func (b *bench) serviceWith(v variant) func(context.Context, string) (*entry, error) {
	return func(ctx context.Context, outputs string) (*entry, error) {
		s, err := b.launch(ctx, v, outputs)
		if err != nil {
			return nil, err
		}
		e := &entry{service: s}
		e.stop = func() error {
			e.service.kill()
			return b.uninstall(context.WithoutCancel(ctx), v, outputs)
		}
		return e, nil
	}
}

func (b *bench) settings(v variant, outputs string) string {
	h := b.history
	served := "all-nodes: true"
	if len(h.nodes) == 1 || v.node != "" {
		served = "node: " + cmp.Or(v.node, h.nodes[0].id)
	}
	key := ""
	if v.key != "" {
		key = "key: " + v.key + ", "
	}
	return fmt.Sprintf(`%[1]s
rule: %[2]s
junction: %[3]s
listen: 127.0.0.1:0
output-stream: "%[4]s{node}"
routes:
  - {stream: "%[5]s{node}", type: LocalProposalStaged, %[7]sinput: LocalProposalStaged}
  - {stream: "%[6]s*", type: ProposalAccepted, where: {byProposer.proposerId: "{node}"}, input: LocalProposalAccepted}
  - {stream: "%[6]s*", type: LocalProposalAccepted, input: LocalProposalAccepted}
  - {stream: "%[6]s*", type: ConsensusReached, input: ConsensusReached}
`, served, h.shape.Rule, v.junction, outputs, h.stagingPrefix(), h.consensusPrefix(), key)
}

func (b *bench) command(ctx context.Context, v variant, outputs, name string) (*exec.Cmd, error) {
	path := filepath.Join(b.dir, outputs+v.node+".yaml")
	command := exec.CommandContext(ctx, cmp.Or(v.binary, b.options.Binary), name, "--config", path)
	command.Env = append(os.Environ(), "TENSION_STORE="+b.options.Store)
	return command, os.WriteFile(path, []byte(b.settings(v, outputs)), 0o600)
}

func (b *bench) uninstall(ctx context.Context, v variant, outputs string) error {
	if v.junction == junction.Direct {
		return nil
	}
	command, err := b.command(ctx, v, outputs, "uninstall")
	if err != nil {
		return err
	}
	said, err := command.CombinedOutput()
	if err != nil {
		return fmt.Errorf("uninstalling: %w: %s", err, said)
	}
	return nil
}

func (b *bench) launch(ctx context.Context, v variant, outputs string) (*service, error) {
	command, err := b.command(ctx, v, outputs, "run")
	if err != nil {
		return nil, err
	}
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

func (s *service) hasEnded() bool {
	select {
	case <-s.exited:
		return true
	default:
		return false
	}
}

// peakMiB is the most memory that the process has held. Like cpuTime it needs Linux, and is 0 elsewhere.
func (s *service) peakMiB() float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes / 1024
}

// cpuTime is the processor time that a process has used, in steps of 10 ms.
func cpuTime(pid int) time.Duration {
	const (
		// The fields after the process's name, which may hold spaces.
		userField   = 11
		systemField = 12

		tick = 10 * time.Millisecond
	)
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= systemField {
		return 0
	}
	user, _ := strconv.Atoi(fields[userField])
	system, _ := strconv.Atoi(fields[systemField])
	return time.Duration(user+system) * tick
}
