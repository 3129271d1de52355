package web_test

import (
	"bufio"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIdleAndSlowClientsMakeRoomForProbesAndLeaveStreamsAlone(t *testing.T) {
	const documentedLimit = 256
	for name, sent := range map[string]string{
		"silent":      "",
		"idle":        "GET /livez HTTP/1.1\r\nHost: a\r\n\r\n",
		"slow header": "GET /status HTTP/1.1\r\nHo",
		"slow body":   "POST /suspend HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			world, s := startWorld(t, "", "")
			stream := s.open("GET", "/events", "")
			defer stream.Body.Close()
			var clients []net.Conn
			for range 2 * documentedLimit {
				conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(s.url, "http://"))
				require.NoError(t, err)
				defer conn.Close()
				_, err = io.WriteString(conn, sent)
				require.NoError(t, err)
				clients = append(clients, conn)
			}
			assert.Equal(t, 200, s.code("GET", "/livez", ""))
			assert.Equal(t, 200, s.code("GET", "/readyz", ""))

			closed := make(chan bool)
			for _, conn := range clients {
				go func() {
					// The server's own timeouts are longer.
					_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
					_, err := io.Copy(io.Discard, conn)
					closed <- !os.IsTimeout(err)
				}()
			}
			for range len(clients) - documentedLimit {
				assert.True(t, <-closed)
			}
			for _, conn := range clients {
				_ = conn.Close()
			}
			for range documentedLimit {
				<-closed
			}

			world.Play("S")
			lines := bufio.NewScanner(stream.Body)
			for lines.Text() != "event: input" {
				require.True(t, lines.Scan(), "the stream was closed")
			}
		})
	}
}
