package emulator

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// request is one API call on its way through the emulator.
type request struct {
	*Emulator
	http   *http.Request
	query  url.Values
	body   []byte
	beta   bool
	method method
	call   Call
	fault  Fault

	route              route
	projectName, where string
	// target is what the path names; for an insert, what the body names.
	target reference
}

// parseRequest finds the method. The path stays escaped, so that a %2F cannot become a separator.
func (e *Emulator) parseRequest(h *http.Request, body []byte) (*request, bool) {
	r := &request{Emulator: e, http: h, query: h.URL.Query(), body: body, route: route{verb: h.Method}, where: global}
	parts := strings.Split(h.URL.EscapedPath(), "/")
	switch {
	case len(parts) == 4 && parts[1] == tagging && parts[3] == "namespaced":
		r.route.scope, r.projectName, parts = tagging, e.config.Project, parts[2:]
		r.call.Path = r.query.Get("name")
	case len(parts) > 5 && parts[1] == "compute" && (parts[2] == "v1" || parts[2] == "beta") && parts[3] == "projects":
		r.beta, r.call.Path = parts[2] == "beta", strings.Join(parts[3:], "/")
		r.projectName, _ = url.PathUnescape(parts[4]) // EscapedPath is well formed
		parts = r.takeScope(parts[5:])
	default:
		return nil, false
	}
	if len(parts) == 0 || len(parts) > 3 {
		return nil, false
	}
	r.route.named = len(parts) > 1
	parts = append(parts, "", "")
	r.route.collection, r.route.action = parts[0], parts[2]
	r.target = reference{collection: parts[0], name: parts[1]}
	var known bool
	r.method, known = methods[r.route]
	r.describe()
	return r, known
}

func (r *request) takeScope(parts []string) (rest []string) {
	switch {
	case parts[0] == global || parts[0] == aggregated:
		r.route.scope = parts[0]
		return parts[1:]
	case len(parts) > 2 && (parts[0] == zonal || parts[0] == regional):
		r.route.scope, r.where = parts[0], parts[0]+"/"+parts[1]
		return parts[2:]
	}
	r.route.scope = catalogue
	return parts
}

func (r *request) describe() {
	r.call.Method, r.call.Filter = r.method.name, r.query.Get("filter")
	r.call.OrderBy, r.call.MaxResults = r.query.Get("orderBy"), r.query.Get("maxResults")
	if r.route.action != "" {
		r.call.Path = strings.TrimSuffix(r.call.Path, "/"+r.route.action)
	}
	if r.method.write {
		var body struct{ Name, Source string }
		_ = json.Unmarshal(r.body, &body) // the handler reports a bad body
		r.call.Subject = cmp.Or(r.query.Get("deviceName"), body.Source, body.Name)
	}
}

func (e *Emulator) serveAPI(h *http.Request, body []byte) response {
	r, ok := e.parseRequest(h, body)
	if !ok {
		return newError(http.StatusNotFound, "notFound", "", "The emulator has no method at %s %s",
			h.Method, h.URL.EscapedPath()).response()
	}
	var latency Latency
	r.fault, latency = e.admit(r.call)
	roundTrip := latency.Read
	if r.method.write {
		roundTrip = latency.Write
	}
	if !e.pause(roundTrip/2+r.fault.Delay, nil, nil) || !r.awaitLocation() {
		return lost
	}
	answer := r.answer()
	if !e.pause(roundTrip/2+r.fault.ReplyDelay, h.Context().Done(), nil) || r.fault.LoseReply {
		return lost
	}
	if r.fault.ReplyError != nil {
		return r.fault.ReplyError.response()
	}
	return answer
}

// awaitLocation holds a request while its location hangs, and drops it if the client leaves.
func (r *request) awaitLocation() bool {
	for l := r.locations[r.where]; l != nil; {
		r.mu.Lock()
		state, changed := l.state, l.changed
		r.mu.Unlock()
		if state != Hanging {
			break
		}
		select {
		case <-changed:
		case <-r.http.Context().Done():
			return false
		case <-r.lifetime.Done():
			return false
		}
	}
	return true
}

func (r *request) answer() response {
	fields, err := parseMask(r.query.Get("fields"))
	if err = cmp.Or(r.fault.Refuse, err); err != nil {
		return err.response()
	}
	value, err := r.execute()
	if err != nil {
		return err.response()
	}
	answer := jsonResponse(http.StatusOK, fields.trim(value))
	if r.beta {
		answer.body = bytes.ReplaceAll(answer.body, []byte(linkBase), []byte(betaBase))
	}
	return answer
}

func (r *request) execute() (any, *Error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p, l := r.projects[r.projectName], r.locations[r.where]
	switch {
	case p == nil:
		return nil, notFound("projects/" + r.projectName)
	case l == nil:
		kind, name, _ := strings.Cut(r.where, "s/")
		return nil, invalid(kind, name, "Unknown "+kind+".")
	case !l.state.reachable():
		return nil, errUnreachable
	}
	r.target.scope = p.in(l)
	if err := cmp.Or(r.spendRateQuota(), r.require(r.method.permission)); err != nil {
		return nil, err
	}
	if _, numeric := parseID(r.target.name); r.route.named && !numeric {
		if err := checkName(strings.TrimSuffix(r.route.collection, "s"), r.target.name); err != nil {
			return nil, err
		}
	}
	return r.method.handle(r)
}

// require checks IAM permissions.
func (r *request) require(permissions ...string) *Error {
	for _, permission := range permissions {
		if r.config.Permissions != nil && !slices.Contains(r.config.Permissions, permission) {
			return forbidden(permission, r.call.Path)
		}
	}
	return nil
}

// decode reads the body. Like the real service, it skips fields that it does not know.
func (r *request) decode(body any) *Error {
	if err := json.Unmarshal(r.body, body); err != nil {
		return newError(http.StatusBadRequest, "parseError", "", "Invalid JSON payload received. %v", err)
	}
	return nil
}

// follow resolves a link in the request's body.
func (r *request) follow(field, link, collection string) (reference, *Error) {
	return r.resolve(r.target.scope.project, "resource."+field, link, collection)
}
