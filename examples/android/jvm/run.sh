#!/usr/bin/env bash
# Compiles the example into BUILD (default: a folder in the user's cache) if a source has changed, and runs it.
set -euo pipefail
sources="$(dirname "$0")/.."
build="${BUILD:-${XDG_CACHE_HOME:-$HOME/.cache}/tokentee-android-example}"
kotlin="$(dirname "$(realpath "$(command -v kotlinc)")")/../lib"
jars=/usr/share/java
libraries="$jars/okhttp.jar:$jars/okio.jar:$jars/com.android.json.jar:$kotlin/kotlinx-coroutines-core-jvm.jar"

if [ ! -f "$build/chat.jar" ] || [ -n "$(find "$sources" -name '*.kt' -newer "$build/chat.jar")" ]; then
    kotlinc -classpath "$libraries" -d "$build/chat.jar" "$sources" >&2
fi
exec java -Dfile.encoding=UTF-8 -Dstdout.encoding=UTF-8 \
    -classpath "$build/chat.jar:$libraries:$kotlin/kotlin-stdlib.jar" tokentee.MainKt "$@"
