// The bottom layer: HTTP, tokens, retries and resume. It knows nothing of bubbles.
package tokentee

import java.io.IOException
import java.net.URLEncoder
import java.util.concurrent.TimeUnit
import kotlin.random.Random
import kotlinx.coroutines.CoroutineStart
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.channels.Channel
import kotlinx.coroutines.coroutineScope
import kotlinx.coroutines.delay
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.channelFlow
import kotlinx.coroutines.launch
import kotlinx.coroutines.withContext
import kotlinx.coroutines.withTimeoutOrNull
import okhttp3.OkHttpClient
import okhttp3.Request
import okhttp3.RequestBody
import okio.BufferedSource
import org.json.JSONObject

class Refused(val status: Int, message: String) : IOException(message)

/** One channel on a gateway. `fetchToken` asks your backend for a token, and is called again when that expires. */
class Gateway(
    private val url: String,
    private val channel: String,
    appClient: OkHttpClient,
    private val silenceMillis: Long = 40_000,
    private val fetchToken: suspend () -> String,
) {
    private val http = appClient.newBuilder()
        // A model may think for minutes. Missed heartbeats, not timeouts, tell that a connection is dead.
        .readTimeout(0, TimeUnit.SECONDS)
        .callTimeout(0, TimeUnit.SECONDS)
        // An interceptor that logs bodies reads a stream to its end first, and a channel's has none.
        .apply { interceptors().clear(); networkInterceptors().clear() }
        .build()
    private val channelUrl = "$url/v1/channels/${encoded(channel)}"
    @Volatile private var token: String? = null

    /** Safe to repeat: the gateway makes one task for a msgId. */
    suspend fun submit(msgId: String, request: JSONObject) =
        post("$url/v1/tasks", JSONObject().put("channel", channel).put("msgId", msgId).put("request", request))

    suspend fun cancel(msgId: String) = post("$channelUrl/messages/${encoded(msgId)}/cancel", JSONObject())

    /** The channel's events, with no gap or repeat, across any number of connections. */
    fun events(): Flow<JSONObject> = channelFlow {
        var lastId = ""
        while (true) {
            exchange({ url("$channelUrl/events").header("Last-Event-ID", lastId) }) { body, heard ->
                var id = lastId
                while (!body.exhausted()) {
                    val line = body.readUtf8LineStrict() // Throws if the connection is cut in mid-line.
                    heard()
                    if (line.startsWith("id: ")) id = line.removePrefix("id: ")
                    if (line.startsWith("data: ")) {
                        send(JSONObject(line.removePrefix("data: ")))
                        lastId = id
                    }
                }
            }
            delay(Random.nextLong(100, 1_000)) // The gateway is shutting down, or the token has expired.
        }
    }

    private suspend fun post(to: String, json: JSONObject) {
        @Suppress("DEPRECATION") // This form compiles on OkHttp 3 as well.
        val content = RequestBody.create(null, json.toString())
        exchange({ url(to).header("Content-Type", "application/json").post(content) }) { body, _ -> body.readUtf8() }
    }

    /** Tries until `read` gets to the end of a response. Throws Refused if trying again cannot help. */
    private suspend fun exchange(build: Request.Builder.() -> Unit, read: suspend (BufferedSource, () -> Unit) -> Unit) {
        var backoff = 500L
        while (true) {
            val kept = token
            try {
                val bearer = kept ?: fetchToken().also { token = it }
                val request = Request.Builder().apply(build).header("Authorization", "Bearer $bearer").build()
                return once(request) { body, heard -> read(body) { backoff = 500; heard() } }
            } catch (refused: Refused) {
                if (refused.status == 401 && kept != null) token = null
                else if (refused.status < 500 && refused.status != 429 && refused.status != 408) throw refused
            } catch (_: IOException) {
                // The network comes and goes.
            }
            delay(Random.nextLong(backoff / 4, backoff))
            backoff = minOf(backoff * 2, 10_000)
        }
    }

    private suspend fun once(request: Request, read: suspend (BufferedSource, () -> Unit) -> Unit) = coroutineScope {
        val call = http.newCall(request)
        val signsOfLife = Channel<Unit>(Channel.CONFLATED)
        // Cancelling the call is what ends a blocked read, after a silence or when the screen is left.
        val watchdog = launch(start = CoroutineStart.UNDISPATCHED) {
            try {
                while (withTimeoutOrNull(silenceMillis) { signsOfLife.receive() } != null) continue
            } finally {
                call.cancel()
            }
        }
        withContext(Dispatchers.IO) {
            call.execute().use { response ->
                val body = response.body!!
                if (!response.isSuccessful) throw Refused(response.code, reason(response.code, body.string()))
                read(body.source()) { signsOfLife.trySend(Unit) }
            }
        }
        watchdog.cancel()
    }
}

private fun encoded(name: String) = URLEncoder.encode(name, "UTF-8").replace("+", "%20")

private fun reason(status: Int, body: String): String =
    runCatching { JSONObject(body).getJSONObject("error").getString("message") }.getOrDefault("HTTP $status")
