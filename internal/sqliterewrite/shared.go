package sqliterewrite

// Serves is Holds for a plan that another session may have made. It looks up the facts that this session lacks.
func (s *Session) Serves(plan *Plan, request Request) (bool, error) {
	for _, l := range plan.basis {
		target, err := s.lookup(l.name, request)
		if err != nil || target != l.target {
			return false, err
		}
	}
	return plan.policy == request.Policy, nil
}
