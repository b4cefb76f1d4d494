package emulator

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"sort"
	"strconv"
	"strings"
)

const maxPageSize = 500

// members returns one scope's part of a collection.
type members[T item] func(*request, *scope) collection[T]

type listBody struct {
	Kind string `json:"kind,omitempty"`
	ID   string `json:"id,omitempty"`
	// Items is a slice, or for an aggregated list a map by scope.
	Items         any      `json:"items,omitempty"`
	NextPageToken string   `json:"nextPageToken,omitempty"`
	SelfLink      string   `json:"selfLink,omitempty"`
	Unreachables  []string `json:"unreachables,omitempty"`
}

type warning struct {
	Code    string        `json:"code,omitempty"`
	Message string        `json:"message,omitempty"`
	Data    []warningData `json:"data,omitempty"`
}

type warningData struct {
	Key   string `json:"key,omitempty"`
	Value string `json:"value,omitempty"`
}

func scopeWarning(code, format, scope string) map[string]any {
	return map[string]any{"warning": warning{code, fmt.Sprintf(format, scope), []warningData{{"scope", scope}}}}
}

func get[T item](of members[T]) handler {
	return func(r *request) (any, *Error) {
		member, err := of(r, r.target.scope).find(r.target)
		if err != nil {
			return nil, err
		}
		return member.view(r.beta), nil
	}
}

func list[T item](kind string, of members[T]) handler {
	return func(r *request) (any, *Error) {
		p, err := newPager[T](r)
		if err != nil {
			return nil, err
		}
		body := r.newList(kind + "List")
		if items := p.take(r.where, of(r, r.target.scope)); len(items) > 0 {
			body.Items = items
		}
		body.NextPageToken = p.next
		return body, r.spendFilterBudget(p.discarded)
	}
}

func aggregatedList[T item](kind string, of members[T], scopes ...string) handler {
	return func(r *request) (any, *Error) {
		p, err := newPager[T](r)
		if err != nil {
			return nil, err
		}
		body, byScope := r.newList(kind+"AggregatedList"), map[string]map[string]any{}
		var partial bool
		for _, l := range r.sortedLocations {
			if scope, _, _ := strings.Cut(l.path, "/"); !slices.Contains(scopes, scope) {
				continue
			}
			if !l.state.reachable() {
				partial = true
				r.reportUnreachable(l.path, body, byScope)
			} else if items := p.take(l.path, of(r, r.target.scope.project.in(l))); len(items) > 0 {
				byScope[l.path] = map[string]any{r.route.collection: items}
			} else {
				byScope[l.path] = scopeWarning("NO_RESULTS_ON_PAGE", "There are no results for scope '%s' on this page.", l.path)
			}
		}
		if partial && !r.acceptsPartialSuccess() {
			return nil, errUnreachable
		}
		body.Items, body.NextPageToken = byScope, p.next
		return body, r.spendFilterBudget(p.discarded)
	}
}

// UnreachableSignal is how an aggregated list says that it could not reach a scope.
type UnreachableSignal int

// The API describes both signals, and no source says that they always come together.
const (
	BothSignals UnreachableSignal = iota
	// OnlyUnreachables names the scope in the list's unreachables, and leaves it out of its items.
	OnlyUnreachables
	// OnlyScopeWarning gives the scope the warning UNREACHABLE.
	OnlyScopeWarning
)

// SetUnreachableSignal applies to the lists that follow.
func (e *Emulator) SetUnreachableSignal(signal UnreachableSignal) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.unreachableSignal = signal
}

func (r *request) reportUnreachable(scope string, body *listBody, byScope map[string]map[string]any) {
	if r.unreachableSignal != OnlyScopeWarning {
		body.Unreachables = append(body.Unreachables, scope)
	}
	if r.unreachableSignal != OnlyUnreachables {
		byScope[scope] = scopeWarning("UNREACHABLE", "The scope '%s' is unreachable.", scope)
	}
}

func (r *request) acceptsPartialSuccess() bool {
	version := cmp.Or(r.http.Header.Get("X-Goog-Api-Version"), r.query.Get("$apiVersion"))
	return version >= "2026-09-01" || r.query.Get("returnPartialSuccess") == "true"
}

func (r *request) newList(kind string) *listBody {
	return &listBody{Kind: "compute#" + kind, ID: r.call.Path, SelfLink: linkBase + r.call.Path}
}

// pager fills one page from scopes that it is given in order.
type pager[T item] struct {
	request     *request
	filter      filter
	newestFirst bool
	room        int
	// The page starts at this key in this scope.
	fromScope, fromKey      string
	next                    string
	discarded, discardsLeft int
}

func newPager[T item](r *request) (*pager[T], *Error) {
	p := &pager[T]{request: r, discardsLeft: r.discardsLeft()}
	size, err := strconv.Atoi(cmp.Or(r.query.Get("maxResults"), "0"))
	if err != nil || size < 0 || size > maxPageSize {
		return nil, invalid("maxResults", r.query.Get("maxResults"), "Must be between 0 and 500.")
	}
	p.room = min(cmp.Or(size, maxPageSize), cmp.Or(r.config.PageSize, maxPageSize))

	text, order := r.query.Get("filter"), r.query.Get("orderBy")
	if p.filter, err = compileFilter(text, reflect.TypeFor[T]().Elem()); err != nil {
		return nil, invalid("filter", text, "Invalid list filter expression: "+err.Error()+".")
	}
	if p.filter != nil && p.discardsLeft < 0 {
		return nil, ErrFilterBudget
	}
	p.newestFirst = order == "creationTimestamp desc"
	if order != "" && (p.filter != nil || (order != "name" && !p.newestFirst)) {
		return nil, invalid("orderBy", order, "Sort by name or creationTimestamp desc, and not together with a filter.")
	}

	if token := r.query.Get("pageToken"); token != "" {
		position, err := base64.RawURLEncoding.DecodeString(token)
		parts := strings.Split(string(position), " ")
		if err != nil || len(parts) != 3 || parts[0] != r.call.Path {
			return nil, invalid("pageToken", token, "Supply a page token from an earlier answer to this list.")
		}
		p.fromScope, p.fromKey = parts[1], parts[2]
	}
	return p, nil
}

func (p *pager[T]) key(member T) string {
	if p.newestFirst {
		return fmt.Sprintf("%016x", ^member.header().ID)
	}
	return member.header().Name
}

// inOrder returns the members from the page's first on.
func (p *pager[T]) inOrder(scope string, all collection[T]) iter.Seq2[int, T] {
	// Operations are many, and the order of their names is already that of their age.
	_, byAge := any(all).(collection[*operation])
	backward := p.newestFirst && byAge
	if p.newestFirst && !byAge {
		all = slices.SortedFunc(slices.Values(all), func(a, b T) int { return cmp.Compare(b.header().ID, a.header().ID) })
	}
	onPage := func(i int) bool { return scope != p.fromScope || p.key(all[i]) >= p.fromKey }
	if backward {
		return slices.Backward(all[:sort.Search(len(all), func(i int) bool { return !onPage(i) })])
	}
	return slices.All(all[sort.Search(len(all), onPage):])
}

func (p *pager[T]) take(scope string, all collection[T]) (items []any) {
	if p.next != "" || scope < p.fromScope {
		return nil
	}
	for _, member := range p.inOrder(scope, all) {
		switch {
		case p.discarded > max(p.discardsLeft, freeDiscards):
			return nil // the request will be refused
		case !member.listed():
		case p.filter != nil && !p.filter(reflect.ValueOf(member).Elem()):
			p.discarded++
		case p.room == 0:
			p.next = base64.RawURLEncoding.EncodeToString([]byte(p.request.call.Path + " " + scope + " " + p.key(member)))
			return items
		default:
			p.room--
			items = append(items, member.view(p.request.beta))
		}
	}
	return items
}
