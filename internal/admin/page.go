package admin

import (
	"embed"
	"encoding/json"
	"net/http"
)

//go:embed page
var page embed.FS

// pagePolicy lets the page use its own files and nothing else, and forbids its scripts to turn text into markup.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

func routePage(routes *http.ServeMux, node Node) {
	routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", pagePolicy)
		http.ServeFileFS(w, r, page, "page/index.html")
	})
	routes.Handle("GET /page/{file}", http.FileServerFS(page))
	routes.HandleFunc("GET /page/report", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(node.Report()) // it fails only if the browser has gone
	})
}
