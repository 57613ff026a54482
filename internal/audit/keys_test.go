package audit

import "testing"

func TestPicksValue(t *testing.T) {
	for columnDefault, want := range map[string]bool{
		"nextval('contacts_id_seq'::regclass)": true,
		"gen_random_uuid()":                    true,
		"extensions.uuid_generate_v4()":        true,
		"uuidv7()":                             true,
		"uuid_to_bin(uuid())":                  true,
		"SYS_GUID()":                           true,
		"lower(hex(randomblob(16)))":           true,
		"":                                     false,
		"'random'::text":                       false,
		"default_brand()":                      false,
		"now()":                                false,
	} {
		if picksValue(columnDefault) != want {
			t.Errorf("%s: want %t", columnDefault, want)
		}
	}
}
