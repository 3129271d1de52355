package web

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
)

const (
	// controlTimeout leaves time to write the answer.
	controlTimeout     = requestTimeout - time.Second
	resumePollInterval = 5 * time.Millisecond
)

// control acts for a caller who has the token, and answers with the status after it.
func (h handlers) control(name string, act func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if h.server.token == "" {
			http.Error(w, "suspend and resume are off: start the service with a token", http.StatusForbidden)
			return
		}
		if !hasToken(r, h.server.token) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "the bearer token is missing or wrong", http.StatusUnauthorized)
			return
		}

		h.server.logger.Info("asked to "+name, "by", r.RemoteAddr)
		ctx, cancel := context.WithTimeout(r.Context(), controlTimeout)
		defer cancel()
		err := act(ctx)
		switch {
		case errors.Is(err, supervisor.ErrNotSuspended):
			http.Error(w, err.Error(), http.StatusConflict)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			writeJSON(w, h.service.Status())
		}
	}
}

// resume waits for the state to move, so that the answer is not still "suspended".
func (h handlers) resume(ctx context.Context) error {
	if err := h.service.Resume(); err != nil {
		return err
	}
	for ctx.Err() == nil && h.service.Status().State == supervisor.Suspended {
		time.Sleep(resumePollInterval)
	}
	return nil
}

// hasToken compares digests, so that the time taken tells not even the token's length.
func hasToken(r *http.Request, token string) bool {
	scheme, credentials, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given := sha256.Sum256([]byte(strings.TrimSpace(credentials)))
	wanted := sha256.Sum256([]byte(token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(given[:], wanted[:]) == 1
}
