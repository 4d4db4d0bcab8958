// The middle layer: what events add up to. No I/O.
package tokentee

import org.json.JSONObject

enum class Status { QUEUED, RUNNING, COMPLETED, FAILED, CANCELLED }

/** All that the UI knows. */
data class Bubble(val msgId: String, val status: Status, val text: String, val reasoning: String, val error: String?)

internal data class Step(
    val number: Int = 0,
    val status: Status = Status.QUEUED,
    val text: String = "",
    val reasoning: String = "",
    val error: String? = null,
) {
    fun after(event: JSONObject): Step = when (event.getString("type")) {
        "queued" -> copy(number = event.getInt("step"))
        "start" -> copy(status = Status.RUNNING)
        "delta" -> copy(text = text + event.getString("text"))
        "reasoning" -> copy(reasoning = reasoning + event.getString("text"))
        "snapshot" -> copy(
            number = event.getInt("step"),
            status = maxOf(status, Status.RUNNING),
            text = event.getString("text"),
            reasoning = event.getString("reasoning"),
        )
        "done" -> copy(
            status = Status.valueOf(event.getString("status").uppercase()),
            error = event.optJSONObject("error")?.getString("message"),
        )
        else -> this
    }
}

/** The tasks of one msgId, by taskId. Once `frozen` is set, it is shown whatever else arrives. */
internal data class Answer(val msgId: String, val steps: Map<String, Step> = emptyMap(), val frozen: Bubble? = null) {
    val bubble: Bubble = frozen ?: steps.values.sortedBy { it.number }.let { ordered ->
        val last = ordered.lastOrNull() ?: Step()
        Bubble(msgId, last.status, ordered.joinToString("") { it.text }, ordered.joinToString("") { it.reasoning }, last.error)
    }

    fun after(event: JSONObject): Answer {
        val taskId = event.getString("taskId")
        return copy(steps = steps + (taskId to (steps[taskId] ?: Step()).after(event)))
    }

    fun endedAs(status: Status, error: String? = null) = copy(frozen = bubble.copy(status = status, error = error))
}
