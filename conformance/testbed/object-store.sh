# Sourced after hosts.sh: a head host that serves S3 with moto, from the environment in SHARE.
# Objects live in the server's memory, and $C/head.out has a line for each request.
# Without TOIL_AWS_ZONE Toil asks EC2's metadata address, whatever boto has been told. So Toil's
# aws extra is run only on these hosts, which have no route out.
STORE_VARIABLES=(
  AWS_ENDPOINT_URL=http://10.77.0.254:9000 AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy
  AWS_DEFAULT_REGION=us-east-1 AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
  AWS_EC2_METADATA_DISABLED=true TOIL_AWS_ZONE=us-east-1a TOIL_HISTORY=False
)

head_with_store() {
  echo "export ${STORE_VARIABLES[*]}" >>"$C/env"
  cat >"$C/object-store.py" <<'X'
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple
moto = DomainDispatcherApplication(create_backend_app)
def app(request, respond):
    if (request["REQUEST_METHOD"], request["QUERY_STRING"]) != ("PUT", "encryption"):
        return moto(request, respond)
    respond("200 OK", [("Content-Length", "0")])  # moto refuses the rule that Toil sends.
    return []
run_simple("10.77.0.254", 9000, app, threaded=True)
X
  host head "$SHARE/bin/python $C/object-store.py"
}

await_store() {
  for _ in $(seq 480); do
    timeout 5 "$C/on" head bash -c ': </dev/tcp/10.77.0.254/9000' 2>/dev/null && return 0; sleep 0.25
  done
  tail "$C/head.out" >&2; return 1
}
