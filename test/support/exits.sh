# usage: exits.sh STATUS COMMAND...
# Succeeds if the command exits with exactly STATUS, and prints only its standard error.
expected=$1
shift
"$@" 2>&1 >/dev/null
test $? -eq "$expected"
