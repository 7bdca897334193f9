#!/bin/sh
# Runs one of the two servers of compose.postgres.yaml. Its arguments are PostgreSQL's.
# With `step-down`, it promotes the other server and sets this one's data aside. Stop this one first.
set -eu
export PGPASSWORD="$ADMIN_PASSWORD"

if [ "$1" = step-down ]; then
  psql "$PEER" --set ON_ERROR_STOP=1 --command "DO \$\$ BEGIN
    IF pg_is_in_recovery() THEN ASSERT pg_promote(), 'the promotion did not finish'; END IF;
  END \$\$"
  [ ! -d "$PGDATA" ] || mv "$PGDATA" "$PGDATA.$(date +%s)"
  exit
fi

# The folder gets its name only when it is whole.
if [ ! -d "$PGDATA" ]; then
  new=$PGDATA.new
  rm -rf "$new"
  if [ -z "${MAY_CREATE:-}" ] || pg_isready --quiet --dbname "$PEER"; then
    pg_basebackup --dbname "$PEER" --pgdata "$new" --checkpoint fast --write-recovery-conf
  else
    initdb --pgdata "$new" --username postgres --auth reject --encoding UTF8 --no-locale
    printf '%s\n' "include '$SETTINGS_FILE'" "unix_socket_directories = ''" >>"$new/postgresql.conf"
    printf 'host %s all all scram-sha-256\n' all replication >"$new/pg_hba.conf"
    postgres --single -D "$new" -c exit_on_error=on -c synchronous_standby_names= postgres >/dev/null <<END
ALTER ROLE postgres PASSWORD '$ADMIN_PASSWORD'
CREATE ROLE lakefront LOGIN PASSWORD '$JOURNAL_PASSWORD'
CREATE DATABASE lakefront OWNER lakefront
END
  fi
  mv "$new" "$PGDATA"
fi
exec postgres "$@"
