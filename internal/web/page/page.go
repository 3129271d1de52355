// Package page is the live page: embedded files that need nothing from outside.
package page

import (
	"embed"
	"net/http"
)

// Policy is the Content-Security-Policy under which the page works. With Trusted
// Types required and none allowed, the browser refuses to parse any text as markup.
const Policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed index.html static
var files embed.FS

// Register adds the page at the root. Its links are relative, so a proxy may put it under any path.
func Register(mux *http.ServeMux) {
	server := http.FileServerFS(files)
	mux.Handle("GET /{$}", server)
	mux.Handle("GET /static/{file}", server)
}
