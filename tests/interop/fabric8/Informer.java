import io.fabric8.kubernetes.api.model.HasMetadata;
import io.fabric8.kubernetes.client.KubernetesClientBuilder;
import io.fabric8.kubernetes.client.informers.ResourceEventHandler;

/** Prints what cluster-wide informers on ConfigMaps and Secrets see. */
public class Informer implements ResourceEventHandler<HasMetadata> {
  public static void main(String[] args) throws InterruptedException {
    var client = new KubernetesClientBuilder().build();
    client.configMaps().inAnyNamespace().inform(new Informer());
    client.secrets().inAnyNamespace().inform(new Informer());
    Thread.currentThread().join();
  }

  public void onAdd(HasMetadata object) {
    print(object, "here");
  }

  public void onUpdate(HasMetadata before, HasMetadata object) {
    print(object, "here");
  }

  public void onDelete(HasMetadata object, boolean unknown) {
    print(object, "gone");
  }

  private static void print(HasMetadata object, String state) {
    System.out.println(object.getMetadata().getNamespace() + " " + object.getKind() + " " + state);
  }
}
