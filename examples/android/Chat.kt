// The top layer, and the only one that a ViewModel uses.
package tokentee

import java.util.UUID
import kotlinx.coroutines.CoroutineScope
import kotlinx.coroutines.flow.MutableStateFlow
import kotlinx.coroutines.flow.SharingStarted
import kotlinx.coroutines.flow.StateFlow
import kotlinx.coroutines.flow.map
import kotlinx.coroutines.flow.stateIn
import kotlinx.coroutines.flow.update
import kotlinx.coroutines.launch
import org.json.JSONObject

/** Connected until `scope` ends. `onRefused` hears if the gateway refuses to stream the channel or to cancel. */
class Chat(private val gateway: Gateway, private val scope: CoroutineScope, private val onRefused: (Refused) -> Unit) {
    private val answers = MutableStateFlow(emptyMap<String, Answer>())

    /** Oldest first. A slow collector skips to the latest state. */
    val bubbles: StateFlow<List<Bubble>> =
        answers.map { all -> all.values.map { it.bubble } }.stateIn(scope, SharingStarted.Eagerly, emptyList())

    init {
        attempt(onRefused) { gateway.events().collect { event -> change(event.getString("msgId")) { it.after(event) } } }
    }

    /** Returns the new bubble's msgId at once. `request` is the upstream's own request body. */
    fun send(request: JSONObject): String {
        val msgId = UUID.randomUUID().toString()
        change(msgId) { it }
        attempt({ refused -> change(msgId) { it.endedAs(Status.FAILED, refused.message) } }) {
            gateway.submit(msgId, request)
        }
        return msgId
    }

    /** Freezes the bubble at once. It works even before the submit has arrived, and between a tool loop's steps. */
    fun stop(msgId: String) {
        change(msgId) { if (it.bubble.status <= Status.RUNNING) it.endedAs(Status.CANCELLED) else it }
        attempt(onRefused) { gateway.cancel(msgId) }
    }

    private fun change(msgId: String, how: (Answer) -> Answer) =
        answers.update { all -> all + (msgId to how(all[msgId] ?: Answer(msgId))) }

    private fun attempt(otherwise: (Refused) -> Unit, work: suspend () -> Unit) = scope.launch {
        try {
            work()
        } catch (refused: Refused) {
            otherwise(refused)
        }
    }
}
