package simulation

import (
	"testing"

	"github.com/platter-csi/platter/test/simulation/mutation"
)

const inClient, inSweep = "cloud/gce/", "driver/controller/sweep/"

func rule(name, file, text, without string) mutation.Rule {
	return mutation.Rule{Name: name, File: file, Text: text, Without: without}
}

var rules = []mutation.Rule{
	// Creating a disk.
	rule("a create looks for an earlier disk first", inClient+"create.go",
		"c.readyDisk(ctx, found.items)", "c.readyDisk(ctx, nil)"),
	rule("a create waits for earlier inserts", inClient+"find.go",
		"c.awaitAll(ctx, where, listed, req.isInsert)", "c.awaitAll(ctx, where, listed[:0], req.isInsert)"),
	rule("disks are listed again after an insert has ended", inClient+"find.go",
		"if outdated {", "if outdated && false {"),
	rule("a failed insert is final only if no disk came of it", inClient+"create.go",
		"\tnameTaken := ", "if failure != nil { return cloud.Disk{}, failure }\nnameTaken := "),
	rule("a restored disk is awaited", inClient+"create.go", " && spec.Source.Blank():", ":"),
	rule("a failed disk is not handed out", inClient+"create.go", "case disk.Status == cloud.StatusReady:", "case true:"),
	rule("a create never deletes a ready disk", inClient+"create.go",
		"slices.SortFunc(disks, bestFirst)",
		"slices.SortFunc(disks, bestFirst)\nif len(disks) > 1 { _ = c.DiscardDisk(ctx, disks[1]) }"),
	rule("a failed disk is deleted by number", inClient+"create.go",
		"c.DiscardDisk(ctx, disk)", "c.DeleteDisk(ctx, disk.ID)"),
	rule("a disk under the former name is found", inClient+"create.go",
		"disk.ID.Name != r.Name && disk.ID.Name != r.FormerName,", "disk.ID.Name != r.Name,"),
	rule("another volume's namesake is foreign", inClient+"create.go",
		"return theirs.VolumeName == ours.VolumeName", "return true"),
	rule("an untagged namesake is foreign", inClient+"create.go",
		"return theirs.CreatedBy == ours.CreatedBy", "return true"),
	rule("a disk in a zone that is no longer offered is replaced", inClient+"find.go", " || req.givesUp(d)", ""),

	// Lists, errors and operations.
	rule("an unreachable zone may hold the disk", inClient+"resolve.go", "case incomplete != nil:", "case false:"),
	rule("a scope's warning means unreachable", inClient+"diskcalls.go",
		"append(unreachable, s.Key)", "append(unreachable)"),
	rule("the list of unreachable scopes counts", inClient+"diskcalls.go",
		"unreachable := reply.GetUnreachables()", "unreachable := reply.GetUnreachables()[:0]"),
	rule("lists are read to their end", inClient+"pages.go", `if token = p.next; token == "" {`, "if true {"),
	rule("an unknown outcome is never final", inClient+"errors.go", "if err == nil || !final(err) {", "if true {"),
	rule("a denial does not mean gone", inClient+"errors.go",
		"== cloud.NotFound }", "== cloud.NotFound || cloud.KindOf(err) == cloud.Denied }"),
	rule("a finished operation may have failed", inClient+"errors.go",
		"status := int(op.GetHttpErrorStatusCode())", "op = nil\nstatus := 0"),
	rule("a polled operation may have failed", inClient+"operationcalls.go",
		"proto.Merge(finished, result)", "finished.Status = result.Status"),
	rule("a wait may return early", inClient+"operations.go", "if err != nil || done(latest) {", "if true {"),
	rule("a write is followed past its caller's deadline", inClient+"operations.go",
		"attempt(context.WithoutCancel(ctx), c, w.method", "attempt(ctx, c, w.method"),
	rule("a request ID is never reused", inClient+"requestid.go", "uuid.NewString()", "uuid.Max.String()"),

	// Operations that were left running.
	rule("a new term lists the operations", inClient+"running.go",
		"return learned.(*sync.Map)", "_ = learned\nreturn &c.resolved"),
	rule("a write without an answer casts doubt", inClient+"operations.go",
		"c.abandoned.Add(1)\n\t\treturn nil", "return nil"),
	rule("an operation that was given up casts doubt", inClient+"operations.go", "if !where.global() {", "if false {"),
	rule("a term remembers what was left running", inClient+"running.go",
		"operations: unfinished(recent)}", "operations: nil}"),
	rule("a publish waits for earlier operations", inClient+"attach.go",
		"c.awaitAll(ctx, where, earlier,", "c.awaitAll(ctx, where, earlier[:0],"),
	rule("a change waits for earlier operations", inClient+"converge.go",
		"return c.awaitEarlier(ctx, where, earlier)", "return false, nil"),
	rule("nothing to do needs a read after the list", inClient+"converge.go", "if waited || noChange {", "if waited {"),
	rule("labels are read back", inClient+"disks.go", "if err != nil || !wrote {", "if err != nil || !wrote || true {"),
	rule("an attachment is known by its link", "cloud/instance.go",
		"if a.Disk.Same(disk) {", "if a.DeviceName == disk.DeviceName() {"),

	// Snapshots.
	rule("a refused snapshot may still be queued", inClient+"snapshots.go",
		"if notFound(err) && failure != nil {", "if notFound(err) && failure != nil {\nreturn snapshot, failure"),
	rule("a failed image is deleted", inClient+"snapshots.go",
		"== cloud.Failed && id.Kind == cloud.Images {", "== cloud.Failed && false {"),
	rule("a failed snapshot is not taken again", inClient+"snapshots.go",
		"== cloud.Failed && id.Kind == cloud.Images {", "== cloud.Failed {"),
	rule("a snapshot is answered once it is cut", inClient+"snapshots.go",
		"== cloud.StatusCreating && s.Instant)", "== cloud.StatusCreating)"),

	// The sweep.
	rule("a second disk is swept", inSweep+"decide.go", "return deleteDuplicate", "return report"),
	rule("an abandoned disk is swept", inSweep+"decide.go", "return deleteIfAbandoned", "return report"),
	rule("a failed snapshot is swept", inSweep+"sweep.go", "s.try(ctx, s.sweepSnapshots)", ""),
	rule("a disk that a PV names stays", inSweep+"decide.go", "case named:", "case named && false:"),
	rule("a handle without a zone names the disk", inSweep+"decide.go", " || id.Location() == cloud.Unspecified", ""),
	rule("PVs are read from the server", inSweep+"sweep.go",
		"s.kubernetes.Volumes(ctx)", "s.kubernetes.CachedVolumes(), error(nil)"),
	rule("a disk that was attached stays", inSweep+"decide.go", "case disk.EverAttached():", "case false:"),
	rule("a copy without a PV stays", inSweep+"decide.go", " && isEmpty(disk):", ":"),
	rule("a copy stays unless its PV's disk is good", inSweep+"decide.go", "if isEmpty(disk) {", "if true {"),
	rule("a multi-zone disk stays", inSweep+"decide.go", "case disk.MultiZone():", "case false:"),
	rule("a disk that CreateVolume did not make stays", inSweep+"decide.go",
		`!hasVolume && disk.Tags.CreatedAs != ""`, "!hasVolume"),
	rule("a disk without a known PVC stays", inSweep+"decide.go", ` && disk.Tags.ClaimName != ""`, ""),
	rule("another cluster's disk stays", inSweep+"sweep.go", "tags.ClusterID == s.config.ClusterID && ", ""),
	rule("another installation's disk stays", inSweep+"sweep.go", " && tags.CreatedBy == s.config.DriverName", ""),
	rule("the disk of a pending PVC stays", inSweep+"sweep.go",
		"if wanted || err != nil {", "if _ = wanted; err != nil {"),
	rule("an abandoned disk gets a grace period", inSweep+"sweep.go", "time.Since(since) < gracePeriod", "false"),
	rule("a disk that a PV names is labelled", inSweep+"decide.go", "return label", "return keep"),
	rule("the disk of a Retain class stays", inSweep+"sweep.go", "if retains {", "if retains && false {"),
	rule("a deleted PV still retains its disk", inSweep+"sweep.go",
		"slices.Concat(s.deletedRetained, volumes)", "volumes"),
	rule("a failed snapshot stays while its content exists", inSweep+"snapshots.go",
		"if inUse || err != nil {", "if _ = inUse; err != nil {"),
}

func TestTheSimulationNoticesEachMissingRule(t *testing.T) {
	mutation.Check(t, "TestNoDiskIsLostOrLeaked", "../../pkg", rules)
}
