package v1alpha1

// CreatedByLabel is on the VolumeMoves that Platter creates for a wider purpose, with one of these values.
const (
	CreatedByLabel = Group + "/created-by"
	ByEvacuate     = "evacuate"
	ByRelocate     = "relocate"
)
