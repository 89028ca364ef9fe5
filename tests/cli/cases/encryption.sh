# shellcheck shell=bash disable=SC2154 # run_case.sh sets the variables.
# What the command says about encryption, and OpenSSL's own client against its ports.

# Usage: s_client ADDRESS IDENTITY KEY
s_client() {
  exec openssl s_client -brief -tls1_3 -connect "$1" -psk_identity "$2" -psk "$3" </dev/null
}

completes_tls() {
  start client s_client "$@"
  ends client 0
  matches "$(stderr_of client)" 'CONNECTION ESTABLISHED.*TLSv1.3.*TLS_AES_128_GCM_SHA256.*X25519'
}

# Prints the key for a descriptor, in the way that docs/wire-protocol.md gives.
key_of_descriptor() {
  cut -d- -f3 "$1" | tr 0-9a-hjkmnp-tv-z A-Z2-7 | head -c 64 | base32 -d | tail -c +23 |
    head -c 16 | sha256sum | cut -d' ' -f1
}

test_openssl_completes_tls_with_a_listener() {
  listen echo verbline echo 127.0.0.1:0
  completes_tls "$address" verbline9:listener:0:0 "$(sha256sum </dev/null | cut -d' ' -f1)"
}

test_openssl_completes_tls_with_a_listener_that_has_a_key() {
  local key
  listen keeper peer keyed 127.0.0.1:0 sesame
  key=$(openssl kdf -keylen 32 -kdfopt pass:sesame -kdfopt 'salt:verbline listener' \
    -kdfopt n:32768 -kdfopt r:8 -kdfopt p:1 SCRYPT | tr -d ':\n')
  completes_tls "$address" verbline9:listener:0:0 "$key"
  start client s_client "$address" verbline9:listener:0:0 "$(sha256sum </dev/null | cut -d' ' -f1)"
  ends client 1
  matches "$(stderr_of client)" 'alert'
}

test_openssl_completes_tls_with_the_port_of_a_grant() {
  expose -- --size 1K --output out
  succeeds verbline inspect grant.vl
  field() { sed -n "s/^$1: //p" <<<"$output"; }
  completes_tls "$(field address)" "verbline9:grant:$(field worker):$(field grant)" \
    "$(key_of_descriptor grant.vl)"
}

test_client_without_the_key_completes_no_tls() {
  listen echo verbline echo 127.0.0.1:0
  start client openssl s_client -brief -connect "$address"
  ends client 1
  succeeds verbline ping "$address"
}

test_reports_say_whether_the_connection_is_encrypted() {
  listen echo verbline echo 127.0.0.1:0
  succeeds verbline ping "$address" --transport tcp
  matches "$output" 'over tcp: '
  VERBLINE_ENCRYPTION=required succeeds verbline ping "$address" --transport tcp
  matches "$output" 'over tcp \(encrypted\): '
  VERBLINE_ENCRYPTION=required succeeds verbline bench tag_lat --transport tcp --iterations 10 --json
  json_holds .encrypted
}

test_info_names_the_setting() {
  succeeds verbline info
  matches "$output" 'encryption +native +auto: TCP that leaves this host is encrypted'
  VERBLINE_ENCRYPTION=required succeeds verbline info
  matches "$output" 'tcp +native +[^'$'\n'']*TLS 1.3 always.*verbs +unsupported +encryption is required'
  VERBLINE_ENCRYPTION=yes fails 2 'VERBLINE_ENCRYPTION.*auto, required and off' verbline info
}
