package mysqlwire

import "testing"

func TestProductComesFromTheCapabilities(t *testing.T) {
	const mysqlBits, mariaBits = "\xff\xff", "\xfe\xff"
	for _, c := range []struct {
		version, capabilities string
		want                  Product
	}{
		{"8.4.2", mysqlBits, Product{Version: "8.4.2"}},
		{"5.5.5-10.11.6-MariaDB", mariaBits, Product{MariaDB: true, Version: "10.11.6-MariaDB"}},
		{"11.8.2-MariaDB", mariaBits, Product{MariaDB: true, Version: "11.8.2-MariaDB"}},
		{"5.7.44", mariaBits, Product{MariaDB: true, Version: "5.7.44"}},
		{"8.0.36-not-MariaDB", mysqlBits, Product{Version: "8.0.36-not-MariaDB"}},
	} {
		payload := "\x0a" + c.version + "\x00\x01\x00\x00\x00abcdefgh\x00" + c.capabilities +
			"\x2d\x02\x00\xff\xff\x15\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00ijklmnopqrst\x00"
		greeting, err := parseGreeting([]byte(payload))
		if err != nil {
			t.Fatal(err)
		}
		if got := greeting.product(); got != c.want {
			t.Errorf("%s is %+v, want %+v", c.version, got, c.want)
		}
	}
}
