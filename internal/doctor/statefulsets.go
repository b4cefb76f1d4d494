package doctor

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/claimtemplate"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/resize"
)

func setRef(set *appsv1.StatefulSet) kube.Ref { return kube.RefTo(kube.KindStatefulSet, set) }

// pvcNotCreated finds a replica that has no pod because its PVC is refused, as by a ResourceQuota.
func (d *doctor) pvcNotCreated(set *appsv1.StatefulSet) *Finding {
	for _, event := range d.events[set.UID] {
		for _, member := range members(d.State, set) {
			for _, name := range member.ClaimNames() {
				if event.Reason == "FailedCreate" && strings.Contains(event.Message, " "+name+" ") &&
					d.Claim(set.Namespace, name) == nil && d.MoveOf(set.Namespace, name) == nil {
					return problem(ClaimMissing, setRef(set), "The StatefulSet cannot create the PVC %s, so pod %s cannot "+
						"start: %s", name, member.Pod(), sentence(event.Message)).
						advise("Fix what the error names. The StatefulSet keeps trying.", Describe, setRef(set))
				}
			}
		}
	}
	return nil
}

// staleTemplate warns if a new replica would not get what the present ones have.
func (d *doctor) staleTemplate(set *appsv1.StatefulSet) *Finding {
	ref, changes := setRef(set), resize.TemplateChanges(d.State, set, nil)
	changes = slices.DeleteFunc(changes, func(change claimtemplate.Change) bool {
		return change.Field == claimtemplate.Size && d.growsByItself(set, change.Template)
	})
	if len(changes) == 0 {
		return d.templateWithoutClass(set)
	}
	var differences []string
	for _, change := range changes {
		differences = append(differences, "volumeClaimTemplate "+change.Template+" has "+string(change.Field)+" "+
			cmp.Or(change.From, "unset")+", and its PVCs have "+change.To)
	}
	f := warning(TemplateDiffers, ref, "A replica that is added or replaced would not get what the others have: %s.",
		strings.Join(differences, "; "))
	if owner := claimtemplate.Owner(set); owner != "" {
		return f.advise("Make the change in "+owner+", which owns the StatefulSet. This prints how.", UpdateTemplate, ref)
	}
	if err := claimtemplate.CheckSteady(set); err != nil {
		return f.advise("The template cannot be updated now: "+sentence(err.Error()), Describe, ref)
	}
	return f.advise("Update the template, here and in your manifest. No pod restarts.", UpdateTemplate, ref)
}

func (d *doctor) templateWithoutClass(set *appsv1.StatefulSet) *Finding {
	for i := range set.Spec.VolumeClaimTemplates {
		template := &set.Spec.VolumeClaimTemplates[i]
		// PVs that are written by hand need no StorageClass object, and a Pending PVC has a finding of its own.
		provisioned := func(member kube.Member) bool {
			claim := d.Claim(set.Namespace, template.Name+"-"+member.Pod())
			return claim != nil && claim.Spec.VolumeName == kube.ProvisionedName(claim)
		}
		name := d.ClassOfTemplate(template)
		if name != "" && d.Class(name) == nil && slices.ContainsFunc(members(d.State, set), provisioned) {
			return warning(ClassMissing, setRef(set), "StorageClass %s of volumeClaimTemplate %s no longer exists, so a "+
				"new replica would get no volume, and no PVC can be resized.", name, template.Name).
				advise("Create that StorageClass again.", ListClasses)
		}
	}
	return nil
}

func setOfBackup(backup *corev1.ConfigMap) kube.Ref {
	return kube.Ref{Kind: kube.KindStatefulSet, Namespace: backup.Namespace, Name: claimtemplate.SetName(backup)}
}

func (d *doctor) unfinishedTemplateUpdate(backup *corev1.ConfigMap) *Finding {
	ref := setOfBackup(backup)
	f := warning(TemplateUpdateUnfinished, ref,
		"An update of its volumeClaimTemplates was cut short. The StatefulSet is saved in ConfigMap %s.", backup.Name)
	if set := d.StatefulSet(ref.Namespace, ref.Name); set == nil || set.DeletionTimestamp != nil {
		f.Severity = Problem
		f.Cause += " Its pods run on, but nothing replaces one that stops."
	}
	return f.advise("Complete the update.", UpdateTemplate, ref)
}

// replicasShareZone warns if one zone has at least half of the replicas, and more than an even spread would put there.
func (d *doctor) replicasShareZone(set *appsv1.StatefulSet) *Finding {
	replicas, byZone := members(d.State, set), map[string][]*pvc{}
	for _, member := range replicas {
		if zone, claim := d.zoneOfReplica(member); claim != nil {
			byZone[zone] = append(byZone[zone], claim)
		}
	}
	if len(byZone) == 0 {
		return nil
	}
	byReplicas := func(a, b string) int { return cmp.Compare(len(byZone[a]), len(byZone[b])) }
	crowded := slices.MaxFunc(slices.Sorted(maps.Keys(byZone)), byReplicas)
	claims := byZone[crowded]
	// A zone that was evacuated, or that the StorageClass forbids, is no place to spread to.
	others := slices.DeleteFunc(slices.Clone(d.usableZones()), func(zone string) bool { return zone == crowded })
	if len(others) == 0 || 2*len(claims) < len(replicas) || len(claims) == 1 {
		return nil
	}
	if class := d.ClassOf(claims[0]); class != nil {
		allowed, _ := d.AllowedZones(class) // badClass reports the error
		others = slices.DeleteFunc(others, func(z string) bool { return len(allowed) > 0 && !slices.Contains(allowed, z) })
	}
	if even := (len(replicas) + len(others)) / (len(others) + 1); len(claims) <= even {
		return nil
	}
	slices.SortStableFunc(others, byReplicas)
	others = slices.DeleteFunc(others, func(zone string) bool { return len(byZone[zone]) >= len(claims)-1 })
	f := warning(ReplicasShareZone, setRef(set), "%d of its %d replicas have their disks in %s, and would go down "+
		"together with that zone.", len(claims), len(replicas), crowded).
		advise("Add a topology spread constraint for new replicas.", Describe, setRef(set))
	return d.adviseMove(f, "Move a replica, and add a topology spread constraint for new ones.",
		toZones(claims[len(claims)-1], others))
}

// zoneOfReplica returns the zone and the PVC of a replica's first zonal disk, or nil.
func (d *doctor) zoneOfReplica(member kube.Member) (string, *pvc) {
	for _, name := range member.ClaimNames() {
		if _, ok := d.DiskOfClaim(member.Set.Namespace, name); ok {
			claim := d.Claim(member.Set.Namespace, name)
			if zones, _ := d.DiskFacts(d.BoundVolume(claim)); len(zones) == 1 {
				return zones[0], claim
			}
		}
	}
	return "", nil
}
